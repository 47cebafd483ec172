#!/usr/bin/env bash
# Builds the provider and runs a two-rank MPI job over each of its links. Installs what is missing (Debian or Ubuntu).
# shellcheck source=test/lib.sh
source "$(dirname "$0")/test/lib.sh"

(($# == 0)) || die "usage: ./quickstart.sh (it takes no arguments)"

build_uet
need_system_openmpi
compile_mpi pingpong mpi/pingpong.c

cd "$PROGRAMS"
export FI_UET_IFACE=${FI_UET_IFACE:-lo}

# run_over LINK VALUE_OF_FI_UET_LINKS
run_over() {
    keep_counters
    FI_UET_LINKS=$2 system_openmpi 2 ./pingpong
    expect_traffic 2 $((8 << 20)) >/dev/null
    say "the NICs of both ranks counted"
    for name in tx_packets rx_packets shm_rx_bytes udp_rx_bytes resends; do
        printf '%12s %14d\n' $name "$(counter $name)"
    done
    expect_link "$1"
}

say "two MPI ranks over $FI_PROVIDER, through shared memory, as ranks on one host talk"
run_over shm shm,udp
say "the same with FI_UET_LINKS=udp on $FI_UET_IFACE, as ranks on different hosts talk"
run_over udp udp

say "to use it in your own jobs (see docs/launch.md):"
echo "$FI_PROVIDER_PATH/uetctl run -- mpirun -np 4 ./app"
