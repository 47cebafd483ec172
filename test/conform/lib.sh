# shellcheck shell=bash
# Judges a run of `uetctl conform` by the table of departures in its manual.

# shellcheck disable=SC2034
TRIMMING=trimmed=9,last_hop=10
# Each case that draws no answer takes this long.
# shellcheck disable=SC2034
TESTER=(within 120 uetctl conform --timeout 1)

# start_server a|b ARGUMENT...
start_server() {
    ip netns exec "$1" uetctl conform --serve "${@:2}" 2>"$SERVER_LOG" &
    SERVER=$!
    await 10 grep -qs serving "$SERVER_LOG"
}

# serve a|b ARGUMENT...: for the rest of a check.
serve() {
    SERVER_LOG=server.log start_server "$@"
    trap 'kill -KILL $SERVER; wait $SERVER || true' EXIT
}

# run_cases COMMAND...: runs a tester to its end, and keeps its JSON in ./results.
run_cases() {
    "$@" --json >results || (($? == 1))
    jq -r 'select(.outcome == "failed") | "\(.case): \(.field): expected \(.expected), got \(.actual)"' results
    jq --slurp --exit-status '(last | add) == first.cases' results || die "the run did not reach its end"
}

# cases_that OUTCOME
cases_that() {
    jq -r --arg outcome "$1" 'select(.outcome == $outcome) | .case' results | sort
}

expect_no_failure() {
    cases_that failed | diff /dev/null -
}

# The cases of the manual's table failed, unless they were skipped, and no others.
expect_socket_departures() {
    awk '/^#/ { inside = /^### Departures of sockets/ } inside && /^\| `/' "$ROOT/docs/protocol-tester.md" |
        cut -d'|' -f2 | tr -cs 'a-z/-' '\n' | sed '/^$/d' | sort | comm -23 - <(cases_that skipped) >listed
    cases_that failed | diff listed - || die "the failures (>) are not those that the manual lists (<)"
}

# expect_skips PATTERN: of the profiles that the device claims, just the cases that match were skipped.
expect_skips() {
    jq --slurp -r --arg pattern "$1" '.[0].device.profiles as $claimed | .[] | select(.case)
        | select((.outcome == "skipped") != ((.case | test($pattern)) or (.profile | IN($claimed[]) | not)))
        | "\(.case) \(.outcome): \(.reason)"' results | diff /dev/null -
}
