#!/usr/bin/env bash
# The one provider binary under each libfabric release: libfabric's own tools, checked transfers, and valgrind.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

RELEASES=(1.22 2.0 2.6)

need_apt libfabric-bin valgrind
conda=yes
for release in "${RELEASES[@]}"; do
    need_conda "libfabric-$release" || conda=
done
isolate "$@"

listed() {
    within 20 fi_info -p "$FI_PROVIDER" | tee output
    expect "^provider: $FI_PROVIDER\$" output
    expect 'type: FI_EP_RDM' output
    within 20 fi_info -e >settings
    expect FI_UET_IFACE settings
    FI_PROVIDER_PATH=$PWD must_fail within 20 fi_info -p uet
}

pingpong() {
    local command=(fi_pingpong -p "$FI_PROVIDER" -e rdm -c -I 10 "$@")
    keep_counters
    within 60 ip netns exec b "${command[@]}" &
    await 10 listening b 47592
    within 60 "${command[@]}" "$HOST_B"
    wait $!
    expect_traffic 2 $((20 << 20))
}

# transfers API [WRAPPER...]: the client asks for the newest API of the library that it finds.
transfers() {
    local api=$1 test
    shift
    for test in pingpong stream write read; do
        keep_counters
        pair "$@" "$PROGRAMS/transfer" -r 2 -w 2 "$FI_PROVIDER" $test 0 8 5000 300000
        expect "^provider=$FI_PROVIDER api=$api\$" client.out
        expect_traffic 2 2400000
    done
}

# Both sides run on this host.
through_shared_memory() {
    UET_TEST_ISOLATED='' "$@"
    expect_link shm
}

# Leaks of every kind count, but for memory that is still reachable at exit.
VALGRIND=(valgrind --quiet --error-exitcode=9 --leak-check=full --fair-sched=yes)

compile transfer bench/main.c bench/fabric.c -lfabric
system=$(pkg-config --modversion libfabric | cut -d. -f1,2)
check "$system: fi_info" listed
check_hosts "$system: fi_pingpong, messages" pingpong
check_hosts "$system: fi_pingpong, tagged" pingpong -m tagged
check "$system: transfers" transfers "$system"
check "$system: transfers under valgrind" transfers "$system" "${VALGRIND[@]}"
check "$system: shared memory under valgrind" through_shared_memory transfers "$system" "${VALGRIND[@]}"

if [[ ! $conda ]]; then
    skip "libfabric ${RELEASES[*]}" "micromamba is missing"
    exit
fi
for release in "${RELEASES[@]}"; do
    prefix=$UET_TEST_CACHE/libfabric-$release
    check "$release: transfers" transfers "$release" env LD_LIBRARY_PATH="$prefix/lib"
done
LD_LIBRARY_PATH=$prefix/lib check "$release: fi_info" listed
LD_LIBRARY_PATH=$prefix/lib check_hosts "$release: fi_pingpong" pingpong
check "$release: transfers under valgrind" transfers "$release" env LD_LIBRARY_PATH="$prefix/lib" "${VALGRIND[@]}"
