#!/usr/bin/env bash
# The API tests again under TSS: each in one of its variants, and those of transfers and jobs on shared NICs too.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

need_apt iproute2
need_libfabric2 || say "there is no libfabric 2.x, so the tests that need it will be skipped"
export FI_UET_IFACE=lo UET_TEST_TSS=1
export UET_TEST_VARIANTS=${UET_TEST_VARIANTS:-1} UET_TEST_SOAK_SECONDS=${UET_TEST_SOAK_SECONDS:-20}

# The tests of security choose their own keys, so the api suite has run them as they are. Many others wait for a timeout.
check_cargo -p uet-api-tests --test api -- --skip security:: --test-threads $((3 * $(nproc)))
UET_TEST_SHARED_NICS=1 check_cargo -p uet-api-tests --test api -- transfers::
UET_TEST_SHARED_NICS=2 check_cargo -p uet-api-tests --test api -- memory::jobs
