#!/usr/bin/env bash
# Builds the provider and runs the core suites, or others of test/suites. Installs what is missing.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

SUITE_SECONDS=900
# In both lists the longest come first, so that none of them is left to run alone at the end.
CORE=(api sim unit uetctl keys regmap nccl cuda)
LONGEST_OTHERS=(api-shared api-tss install vfio clusters network rails libfabric compat raw conform)
# Their processes spin on both cores, so anything beside them would slow all down.
SOLITARY=" mpi mpi4py applications hot-path "
# They mostly wait for slow links.
WAITING=" clusters network rails "

# Every suite that is not a core one.
slow_suites() {
    printf '%s\n' "${LONGEST_OTHERS[@]}"
    basename -s .sh "$ROOT"/test/suites/*.sh | grep -vxFf <(printf '%s\n' "${CORE[@]}" "${LONGEST_OTHERS[@]}")
}

usage() {
    echo "usage: test/run.sh [--slow | --all | SUITE...]"
    echo "core suites, the default: ${CORE[*]}"
    echo "slow suites: $(slow_suites | xargs)"
}

# among WANTED...: succeeds if any of these suites is to run.
among() {
    local suite
    for suite; do
        [[ " ${suites[*]} " != *" $suite "* ]] || return 0
    done
    return 1
}

# A suite's output is shown only when it ends, so all that cargo has to compile is compiled here.
build() {
    build_uet
    if among unit sim vfio conform raw; then
        say "building the unit tests and the simulator"
        build_test_tools
    fi
    if among api api-shared api-tss raw; then
        say "building the API tests"
        (cd "$ROOT" && cargo test --locked --no-run -p uet-api-tests)
    fi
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

# in_parallel COUNT SUITE...
in_parallel() {
    local suite running=0
    for suite in "${@:2}"; do
        ((running++ < $1)) || wait -n
        say "starting $suite"
        # A background job would otherwise ignore Ctrl-C.
        (trap - INT && run_beside_another "$suite") &
    done
    wait
}

# Most suites sleep much of the time or use one core, so two run at once.
run_suites() {
    local suite solitary=() waiting=() others=()
    for suite; do
        if [[ $SOLITARY == *" $suite "* ]]; then
            solitary+=("$suite")
        elif [[ $WAITING == *" $suite "* ]]; then
            waiting+=("$suite")
        else
            others+=("$suite")
        fi
    done
    (trap - INT && in_parallel 1 "${waiting[@]}") &
    (in_parallel 2 "${others[@]}")
    wait
    for suite in "${solitary[@]}"; do
        run_suite "$suite"
    done
}

suites=()
(($# > 0)) || suites=("${CORE[@]}")
for argument; do
    case $argument in
    -h | --help)
        usage
        exit
        ;;
    --slow) mapfile -t -O ${#suites[@]} suites < <(slow_suites) ;;
    --all) mapfile -t -O ${#suites[@]} suites < <(printf '%s\n' "${CORE[@]}" && slow_suites) ;;
    *)
        [[ -f $ROOT/test/suites/$argument.sh ]] || die "no suite is called '$argument'"$'\n'"$(usage)"
        suites+=("$argument")
        ;;
    esac
done

build
need_libfabric2 || say "micromamba is missing, so the runs that need conda-forge's packages will be skipped"

built=$SECONDS
mkdir -p "$LOGS"
export UET_TEST_RESULTS=$LOGS/results
: >"$UET_TEST_RESULTS"
if ((${#suites[@]} == 1)); then
    run_suite "${suites[0]}"
else
    run_suites "${suites[@]}"
fi

say "building took $built s, and the suites $((SECONDS - built)) s; the logs are in $LOGS"
sed -n 's/^failed [1-9][0-9]* /FAILED  /p' "$UET_TEST_RESULTS"
echo "$(total passed) passed, $(total failed) failed, $(total skipped) skipped"
(($# > 0)) || say "these were the core suites; test/run.sh --slow runs the others"
(($(total failed) == 0))
