#!/usr/bin/env bash
# Compares uet with libfabric 2.6's providers and a bare socket, between two private hosts and within one. See --help.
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
    say "micromamba is missing, so the MPI rows will be skipped"
fi
if [[ $* == *uet-release* ]]; then
    need_release optimised || die "uet-release is built from commit $RELEASE, so it needs a clone that has it"
fi
[[ $* != *cipher* ]] || (cd "$ROOT" && cargo build --release --locked --example cipher)
isolate "$@"
isolated || die "the benchmark needs network namespaces; run it as root"

compile bench-fabric bench/main.c bench/fabric.c -lfabric
compile bench-socket bench/main.c bench/socket.c
compile bench-away bench/away.c bench/fabric.c -lfabric
compile bench-idle bench/idle.c -lfabric
[[ ! -x $MPICH/bin/mpiexec ]] || compile_mpi bench-alltoall bench/alltoall.c "$MPICH"
compile default-buffers.so bench/default_buffers.c -shared -fPIC
DEFAULT_BUFFERS=$PROGRAMS/default-buffers.so

# A NIC that set its buffers without calling the C library would escape the limit. The kernel doubles what is asked for.
start_nicd a env LD_PRELOAD="$DEFAULT_BUFFERS"
largest=$(ss -Huam | grep -Eo '\<[rt]b[0-9]+' | cut -c3- | sort -n | tail -1)
((largest <= 2 * 212992)) || die "uet-nicd has a socket buffer of $largest bytes, in spite of $DEFAULT_BUFFERS"
stop_nicd a

KEY_FILE=$TMPDIR/bench.key
"$FI_PROVIDER_PATH/uetctl" key new "$KEY_FILE" >/dev/null

unset FI_PROVIDER
export FI_UET_IFACE=$LINK FI_TCP_IFACE=$LINK FI_UDP_IFACE=$LINK
export ROOT TARGET PROGRAMS DEFAULT_BUFFERS KEY_FILE HOST_A HOST_B
"${python[@]}" "$@"
