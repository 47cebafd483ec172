#!/usr/bin/env bash
# oneCCL and LAMMPS, unmodified, with two ranks on each of two hosts.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

ONECCL=$UET_TEST_CACHE/oneccl

# The wheel's static library for CPUs is the only one that needs no SYCL runtime.
fetch_oneccl() {
    say "downloading oneCCL $1 into $2"
    quietly "$UET_TEST_CACHE/pip/bin/pip" download --no-deps --dest "$2" "oneccl-devel==$1" &&
        unzip -q "$2"/*.whl '*/include/*' '*/cpu/lib/libccl.a' -d "$2" &&
        mv "$2"/*/data/{include,lib/ccl/cpu/lib/libccl.a} "$2"
}

need_system_openmpi
need_apt lammps
if [[ $(uname -m) == x86_64 ]]; then
    need_apt g++ libhwloc-dev unzip
    need_pip pip pip
    cached oneccl fetch_oneccl 2022.2.0
fi
isolate "$@"

expect_both_links() {
    [[ $FI_PROVIDER != uet ]] || (($(grep -c ' udp_rx_bytes=[1-9].* shm_rx_bytes=[1-9]' counters) >= 4))
}

oneccl_collectives() {
    local rank hosts=(a a b b) ranks=()
    keep_counters
    for rank in 0 1 2 3; do
        CCL_PROCESS_LAUNCHER=none CCL_LOCAL_RANK=$((rank % 2)) CCL_LOCAL_SIZE=2 \
            launch ip netns exec "${hosts[rank]}" "$PROGRAMS/collectives" $rank 4 >"rank$rank" &
        ranks+=($!)
    done
    for rank in "${ranks[@]}"; do
        wait "$rank"
    done
    # Four sizes of five collectives on every rank, and of a sixth on its root.
    (($(cat rank? | grep -c '^checked') == 4 * (5 * 4 + 1)))
    expect_traffic 4 $((100 << 20))
    expect_both_links
}

# melt OUTPUT
melt() {
    system_openmpi 4 --host a:2,b:2 --mca plm_rsh_agent "$ROOT/test/mpi/remote-shell.sh" \
        --mca mpi_yield_when_idle 1 lmp -in "$ROOT/test/applications/melt.lammps" -log "$1"
    expect '^final energy -[0-9.]+ of 4000 atoms' "$1"
}

lammps_energy() {
    keep_counters
    FI_PROVIDER='tcp;ofi_rxm' melt over-tcp
    (($(counter tx_packets) == 0))
    melt over-uet
    diff <(grep '^final energy' over-tcp) <(grep '^final energy' over-uet)
    expect_traffic 4 $((10 << 20))
    expect_both_links
}

if [[ -d $ONECCL ]]; then
    mkdir -p "$PROGRAMS"
    g++ -std=c++17 -Wall -Wextra -Werror -o "$PROGRAMS/collectives" -isystem "$ONECCL/include" \
        "$ROOT/test/applications/collectives.cpp" "$ONECCL/libccl.a" -lhwloc -lfabric -pthread -Wl,--strip-debug
    check_hosts "oneCCL: checked collectives" oneccl_collectives
else
    skip "oneCCL: checked collectives" "its package is for x86-64"
fi
check_hosts "LAMMPS: the same final energy as over tcp" lammps_energy
