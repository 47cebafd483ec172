#!/usr/bin/env bash
# Builds the provider and runs a two-rank MPI job over it. Installs what is missing (Debian or Ubuntu).
# shellcheck source=test/lib.sh
source "$(dirname "$0")/test/lib.sh"

(($# == 0)) || die "usage: ./quickstart.sh (it takes no arguments)"

build_uet
need_system_openmpi
compile_mpi pingpong mpi/pingpong.c

cd "$PROGRAMS"
keep_counters
export FI_UET_IFACE=${FI_UET_IFACE:-lo}
say "running two MPI ranks over $FI_PROVIDER on $FI_UET_IFACE"
system_openmpi 2 ./pingpong
expect_traffic 2 $((8 << 20)) >/dev/null

say "the NICs of both ranks counted"
for name in tx_packets tx_bytes rx_packets rx_bytes resends; do
    printf '%10s %14d\n' $name "$(counter $name)"
done

say "to use it in your own jobs (docs/launch.md has a line for each MPI):"
echo "export FI_PROVIDER_PATH=$FI_PROVIDER_PATH FI_PROVIDER=uet"
