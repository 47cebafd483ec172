#!/usr/bin/env bash
# Each crate's own tests. Those that load the built library have a suite of their own.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

FI_UET_IFACE=lo check_cargo --workspace --exclude uet-api-tests
