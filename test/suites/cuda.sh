#!/usr/bin/env bash
# FI_HMEM through the CUDA driver: against a stand-in for it, and on a GPU where there is one.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

export FI_UET_IFACE=lo

staging() {
    keep_counters
    within 60 "$@" "$PROGRAMS/cuda-staging"
    expect_traffic 1 $((27 << 20))
}

# The stand-in has a folder to itself, so that nothing finds it by accident.
STAND_IN=$PROGRAMS/cuda-stand-in
mkdir -p "$STAND_IN"
compile cuda-stand-in/libcuda.so.1 cuda/driver.c -shared -fPIC -Wl,-soname,libcuda.so.1
compile cuda-staging cuda/staging.c "$STAND_IN/libcuda.so.1" -lfabric
check "staging through a stand-in driver" staging env LD_LIBRARY_PATH="$STAND_IN"
if nvidia-smi --list-gpus >/dev/null 2>&1; then
    check "staging on a GPU" staging
else
    skip "staging on a GPU" "there is none"
fi
