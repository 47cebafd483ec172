# shellcheck shell=bash
# Programs that call the CUDA driver.

# compile_with_cuda NAME ARGUMENT...: links with a stand-in for the driver, which LD_LIBRARY_PATH=$STAND_IN selects.
compile_with_cuda() {
    # The stand-in has a folder to itself, so that nothing finds it by accident.
    STAND_IN=$PROGRAMS/stand-in
    mkdir -p "$STAND_IN"
    compile "stand-in/libcuda.so.1" cuda/driver.c -shared -fPIC -Wl,-soname,libcuda.so.1
    compile "$@" "$STAND_IN/libcuda.so.1"
}

# staging PROGRAM: runs a build of cuda/staging.c.
staging() {
    keep_counters
    FI_UET_IFACE=lo within 60 "$PROGRAMS/$1"
    expect_traffic 1 $((27 << 20))
}
