# shellcheck shell=bash
# Checks and their tally. test/run.sh collects every suite's outcomes in the file UET_TEST_RESULTS.

SUITE=$(basename "$0" .sh)
LOGS=$TARGET/test-logs

# record passed|failed|skipped COUNT NAME
record() {
    echo "$1 $2 $SUITE: $3" >>"${UET_TEST_RESULTS:-/dev/null}"
    # A suite that was started by hand has only its exit status to tell of a failure.
    [[ $1 != failed || $2 == 0 || ${UET_TEST_RESULTS:-} ]] || trap 'exit 1' EXIT
}

# skip NAME REASON
skip() {
    echo "SKIP  $1: $2"
    record skipped 1 "$1"
}

# check NAME COMMAND...: runs the command under `set -e` in an empty folder, and shows its output if it fails.
# Bash ignores `set -e` inside a condition, so call this as a plain statement.
check() {
    local name=$1 folder status start=$SECONDS
    shift
    folder=$LOGS/$SUITE/$(printf %s "$name" | tr -cs 'A-Za-z0-9.' -)
    rm -rf "$folder"
    mkdir -p "$folder"
    set +e
    (
        set -e
        cd "$folder"
        "$@"
    ) </dev/null >"$folder/log" 2>&1
    status=$?
    set -e
    if ((status == 0)); then
        echo "ok    $name ($((SECONDS - start)) s)"
        record passed 1 "$name"
    else
        echo "FAIL  $name (status $status); the end of $folder/log:"
        tail -n 40 "$folder/log" | tr -d '\0' | sed 's/^/      /'
        record failed 1 "$name"
    fi
}

# check_cargo ARGUMENT...: runs `cargo test ARGUMENT...` and counts each of its tests.
check_cargo() {
    local log=$LOGS/$SUITE-cargo${UET_TEST_SHARED_NICS:+-$UET_TEST_SHARED_NICS}${UET_TEST_LINKS:+-$UET_TEST_LINKS}.log status=0 passed failed ignored
    mkdir -p "$LOGS"
    (cd "$ROOT" && cargo test --locked --no-fail-fast "$@") 2>&1 | tee "$log" || status=$?
    read -r passed failed ignored < <(
        awk '/^test result:/ { p += $4; f += $6; i += $8 } END { print p + 0, f + 0, i + 0 }' "$log"
    )
    # A build error or a crash leaves no result line.
    ((status == 0 || failed > 0)) || failed=1
    record passed "$passed" "cargo test $*"
    record failed "$failed" "cargo test $*"
    record skipped "$ignored" "cargo test $*"
}

# expect PATTERN FILE: fails unless a line of the file matches the extended regular expression.
expect() {
    grep -Eq -- "$1" "$2" || die "no line of $2 matches: $1"
}

# must_fail COMMAND...: fails unless the command ends by itself with an error.
must_fail() {
    local status=0
    "$@" || status=$?
    case $status in
    0) die "should have failed: $*" ;;
    124 | 127) die "timed out or was not found, which is not the failure that was expected: $*" ;;
    esac
}

# within SECONDS COMMAND...
within() {
    timeout --foreground --kill-after 5 "$@"
}

# await SECONDS COMMAND...: repeats the command until it succeeds.
await() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS <= deadline)) || die "gave up waiting for: $*"
        sleep 0.02
    done
}
