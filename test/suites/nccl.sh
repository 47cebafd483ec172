#!/usr/bin/env bash
# Replays the hints and calls of NCCL's libfabric plugin, for both of its protocols.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

need_libfabric2 || true
isolate "$@"

# replay PROTOCOL WHAT_THE_HINTS_MUST_FIND [WRAPPER...]
replay() {
    keep_counters
    pair "${@:3}" "$PROGRAMS/nccl-replay" "$1"
    expect "^provider=$FI_PROVIDER $2" server.out
    expect '^verified [1-9]' server.out
    expect_traffic 2 "$(awk '/^verified/ { print $2 }' server.out)"
}

compile nccl-replay nccl/replay.c nccl/plugin.c nccl/sendrecv.c nccl/rdma.c -lfabric
check "SENDRECV on the system's libfabric" replay SENDRECV '.* mr_endpoint=1'
for protocol in SENDRECV RDMA; do
    if [[ ${UET_TEST_LIBFABRIC2:-} ]]; then
        check "$protocol on libfabric 2.6" replay $protocol 'api=1.20 hmem=1 mr_endpoint=1' \
            env LD_LIBRARY_PATH="${UET_TEST_LIBFABRIC2%/*}"
    else
        skip "$protocol on libfabric 2.6" "micromamba is missing"
    fi
done
