#!/usr/bin/env bash
# The built library through libfabric's public API, and the C examples.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

need_apt iproute2
need_libfabric2 || say "there is no libfabric 2.x, so the tests that need it will be skipped"
export FI_UET_IFACE=lo

# example NAME PATTERN...: builds and runs examples/NAME.c, whose output must match each pattern.
example() {
    local pattern
    compile "$1" "../examples/$1.c" -I../prov/include -lfabric -pthread
    within 60 "$PROGRAMS/$1" | tee output
    for pattern in "${@:2}"; do
        expect "$pattern" output
    done
}

check "example: one well-known key" example well_known_key '^rank 0 has 100 101 102 103$' '^rank 3 has 100 101 102 103$'
check "example: two jobs" example two_jobs '^job 1001 reads key 1: the data of job 1001$' \
    '^job 1002 reads key 1: peer .* in job 1002: the key names no region'
check_cargo -p uet-api-tests
