#!/usr/bin/env bash
# Compares uet with libfabric 2.6's providers and a bare socket, between two private hosts. See --help.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

need_build_tools
need_pip bench matplotlib
python=("$UET_TEST_CACHE/bench/bin/python" -B "$ROOT/test/bench/compare.py")
[[ " $* " != *" --help "* && " $* " != *" -h "* ]] || exec "${python[@]}" --help

[[ -f $FI_PROVIDER_PATH/libuet_fi.so ]] || build_uet
need_libfabric2 ||
    die "the baseline is libfabric 2.6: install micromamba, or set UET_TEST_LIBFABRIC2 to its libfabric.so.1"
if need_conda mpich && need_conda intelmpi; then
    export MPICH INTELMPI
else
    say "micromamba is missing, so the IMB rows will be skipped"
fi
isolate "$@"
isolated || die "the benchmark needs network namespaces; run it as root"

compile bench-fabric bench/main.c bench/fabric.c -lfabric
compile bench-socket bench/main.c bench/socket.c

# Each host's daemon shares a core with its client, and sleeps while others are measured.
read -ra cores < <("${python[0]}" -c 'import os; print(*sorted(os.sched_getaffinity(0)))')
start_nicd a taskset -c "${cores[0]}"
start_nicd b taskset -c "${cores[1]:-${cores[0]}}"

unset FI_PROVIDER
export FI_UET_IFACE=$LINK FI_TCP_IFACE=$LINK FI_UDP_IFACE=$LINK
export ROOT TARGET PROGRAMS HOST_A HOST_B
"${python[@]}" "$@"
