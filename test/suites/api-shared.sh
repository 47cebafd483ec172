#!/usr/bin/env bash
# The API tests again, on one shared NIC, and on two in different network namespaces.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

need_apt iproute2
need_libfabric2 || say "there is no libfabric 2.x, so the tests that need it will be skipped"

for nics in 1 2; do
    UET_TEST_SHARED_NICS=$nics FI_UET_IFACE=lo check_cargo -p uet-api-tests --test api
done
