#!/usr/bin/env bash
# The built library through libfabric's public API, with failing allocations too, and the C examples.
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

# allocation_failures LINKS
allocation_failures() {
    compile heap-failures heap/failures.c -lfabric
    FI_UET_LINKS=$1 within 300 "$PROGRAMS/heap-failures" 40 | tee output
    expect '^finished: [1-9][0-9]* runs with one failure, [1-9][0-9]* with no memory left, [1-9]' output
}

profile_table() {
    local file name
    # shellcheck disable=SC2016
    sed -nE 's/.*`([a-z_/]+\.rs)`: `([a-z_0-9]+)` \|$/\1 \2/p' "$ROOT/docs/transport.md" >named
    [[ -s named ]]
    while read -r file name; do
        expect "^fn ${name}[(]" "$ROOT/test/api/tests/$file"
    done <named
}

check "the table of profiles names tests that exist" profile_table
check "allocations fail, in shared memory" allocation_failures shm,udp
check "allocations fail, over UDP" allocation_failures udp
check "example: one well-known key" example well_known_key '^rank 0 has 100 101 102 103$' '^rank 3 has 100 101 102 103$'
check "example: two jobs" example two_jobs '^job 1001 reads key 1: the data of job 1001$' \
    '^job 1002 reads key 1: peer .* in job 1002: the key names no region'
check_cargo -p uet-api-tests
