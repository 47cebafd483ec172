#!/usr/bin/env bash
# FI_HMEM through a stand-in for the CUDA driver.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

compile_with_cuda cuda-staging cuda/staging.c -lfabric
LD_LIBRARY_PATH=$STAND_IN check "staging through a stand-in driver" staging cuda-staging
