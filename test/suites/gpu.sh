#!/usr/bin/env bash
# What needs a GPU: CUDA memory through the real driver, and an all-reduce through NCCL.
# UET_TEST_NCCL_PLUGIN is the path of aws-ofi-nccl's library. The loader must find libnccl.so.2.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

STAGING="staging on a GPU"
ALL_REDUCE="an all-reduce through NCCL"

isolate "$@"

all_reduce() {
    local interface=lo
    ! isolated || interface=$LINK
    keep_counters
    NCCL_NET_PLUGIN=$plugin NCCL_SOCKET_IFNAME=$interface NCCL_DEBUG=WARN \
        pair "$UETCTL" run -- "$PROGRAMS/gpu-allreduce"
    expect '^verified [1-9]' client.out
    # Each of two ranks sends as many bytes as it reduces.
    expect_traffic 2 "$(awk '/^verified/ { print 2 * $2 }' server.out)"
}

# They are built everywhere, so that they still build on the machine that can run them.
compile_with_cuda gpu-staging cuda/staging.c -lfabric
compile_with_cuda gpu-allreduce nccl/allreduce.c -ldl

if ! nvidia-smi --list-gpus >/dev/null 2>&1; then
    skip "$STAGING" "there is no GPU"
    skip "$ALL_REDUCE" "there is no GPU"
    exit
fi
check "$STAGING" staging gpu-staging
if [[ ! ${UET_TEST_NCCL_PLUGIN:-} ]]; then
    skip "$ALL_REDUCE" "set UET_TEST_NCCL_PLUGIN to the library of an aws-ofi-nccl build"
    exit
fi
plugin=$(realpath -e "$UET_TEST_NCCL_PLUGIN")
check "$ALL_REDUCE" all_reduce
