#!/usr/bin/env bash
# mpi4py's own test suite, on three MPIs.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

VERSION=4.1.2
export MPI_SECONDS=400

# The tests come only in the source archive.
fetch_tests() {
    say "downloading the tests of mpi4py $1 into $2"
    quietly "$UET_TEST_CACHE/mpi4py/bin/pip" download --no-deps --no-binary mpi4py --dest "$2" "mpi4py==$1" &&
        tar -C "$2" --strip-components 1 -xf "$2/mpi4py-$1.tar.gz"
}

need_system_openmpi
need_pip mpi4py mpi4py==$VERSION numpy
cached mpi4py-tests fetch_tests $VERSION
conda=yes
{ need_conda mpich && need_conda openmpi5; } || conda=
isolate "$@"

# rank_passed REPORT LEAST_TESTS
rank_passed() {
    (($(awk '/^Ran [0-9]+ tests/ { print $2 }' "$1") >= $2))
    expect '^OK' "$1"
    # "Ran N" counts skipped tests, and mpi4py skips RMA where the MPI lacks it.
    expect '^testPutGet \(test_rma\.TestRMAWorld.* ok$' "$1"
    if grep -E 'test_rma\.TestRMA.*skipped' "$1"; then
        return 1
    fi
}

# run_tests LAUNCHER PYTHON_PREFIX LEAST_TESTS [ARGUMENT...]
run_tests() {
    local status=0 reports report
    keep_counters
    # Each rank reports into a file of its own, since a launcher mixes their output in the middle of lines.
    # Spawning and connecting jobs is the launcher's work, and needs more of it than these launch lines give.
    # shellcheck disable=SC2016
    "$1" 2 sh -c 'exec "$@" >report.$$ 2>&1' sh "$2/bin/python" -B "$UET_TEST_CACHE/mpi4py-tests/test/main.py" -v \
        -e test_spawn -e test_dynproc "${@:4}" || status=$?
    reports=(report.*)
    tail -n 18 "${reports[@]}"
    ((status == 0 && ${#reports[@]} == 2))
    for report in "${reports[@]}"; do
        rank_passed "$report" "$3"
    done
    expect_traffic 2 $((1 << 20))
    expect_link shm
}

# What is left out here crashes or hangs in Open MPI 4.1 over libfabric's own providers too.
on_openmpi4() {
    MPI4PY_RC_RECV_MPROBE=0 run_tests system_openmpi "$UET_TEST_CACHE/mpi4py" 1700 \
        --no-threads -e test_util -x testCancel -x testAlltoallwBottom
}

# testRevoke needs fault tolerance, which mtl/ofi lacks over any provider.
on_openmpi5() {
    run_tests "$1" "$2" 2000 -x testRevoke
}

if system_openmpi_is_4; then
    check "Open MPI 4" on_openmpi4
else
    check "the system's Open MPI" on_openmpi5 system_openmpi "$UET_TEST_CACHE/mpi4py"
fi
if [[ $conda ]]; then
    # MPICH now and then counts an edge of the next graph in this one, over libfabric's own providers too.
    check "MPICH" run_tests mpich "$MPICH" 2000 -x '*.testDistgraphcomm'
    check "Open MPI 5, with native RMA and atomics" on_openmpi5 openmpi5 "$OPENMPI5"
else
    skip "MPICH and Open MPI 5" "micromamba is missing"
fi
