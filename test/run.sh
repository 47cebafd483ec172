#!/usr/bin/env bash
# Builds the provider and runs every suite in test/suites, or those named. Installs what is missing.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

SUITE_SECONDS=900
# Their processes spin on both cores, so anything beside them would slow all down.
SOLITARY=" mpi mpi4py hot-path "

all_suites() {
    # The unit tests go first: they are the quickest, and their failures the easiest to read.
    echo unit
    basename -s .sh "$ROOT"/test/suites/*.sh | grep -vx unit || true
}

usage() {
    echo "usage: test/run.sh [SUITE...]"
    echo "suites: $(all_suites | xargs)"
}

total() {
    awk -v outcome="$1" '$1 == outcome { sum += $2 } END { print sum + 0 }' "$UET_TEST_RESULTS"
}

run_suite() {
    local status=0
    say "suite $1"
    timeout --foreground --kill-after 10 $SUITE_SECONDS bash "$ROOT/test/suites/$1.sh" || status=$?
    if ((status != 0)) && ! grep -q "^failed [1-9][0-9]* $1:" "$UET_TEST_RESULTS"; then
        SUITE=$1 record failed 1 "stopped with status $status"
    fi
}

# Shows the suite's output in one piece, when it has ended.
run_beside_another() {
    local start=$SECONDS
    run_suite "$1" >"$LOGS/$1.out" 2>&1
    say "suite $1 took $((SECONDS - start)) s" 2>>"$LOGS/$1.out"
    flock "$UET_TEST_RESULTS" cat "$LOGS/$1.out"
}

# Most suites sleep much of the time or use one core, so two run at once.
run_suites() {
    local suite running=0
    for suite; do
        [[ $SOLITARY != *" $suite "* ]] || continue
        ((running++ < 2)) || wait -n
        say "starting $suite"
        # A background job would otherwise ignore Ctrl-C.
        (trap - INT && run_beside_another "$suite") &
    done
    wait
    for suite; do
        [[ $SOLITARY != *" $suite "* ]] || run_suite "$suite"
    done
}

for suite; do
    case $suite in
    -h | --help)
        usage
        exit
        ;;
    *) [[ -f $ROOT/test/suites/$suite.sh ]] || die "no suite is called '$suite'"$'\n'"$(usage)" ;;
    esac
done
suites=("$@")
(($# > 0)) || mapfile -t suites < <(all_suites)

build_uet
need_libfabric2 || say "micromamba is missing, so the runs that need conda-forge's packages will be skipped"

mkdir -p "$LOGS"
export UET_TEST_RESULTS=$LOGS/results
: >"$UET_TEST_RESULTS"
if ((${#suites[@]} == 1)); then
    run_suite "${suites[0]}"
else
    run_suites "${suites[@]}"
fi

say "finished in $SECONDS s; the logs are in $LOGS"
sed -n 's/^failed [1-9][0-9]* /FAILED  /p' "$UET_TEST_RESULTS"
echo "$(total passed) passed, $(total failed) failed, $(total skipped) skipped"
(($(total failed) == 0))
