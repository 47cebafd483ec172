#!/usr/bin/env bash
# Runs an existing fabtests build against uet. A test that does not run counts as a failure.
#
#   FABTESTS_BIN=DIR test/fabtests.sh [SET...]
#
# The sets are quick (unit, functional and short), quick-endpoint (the same under FI_MR_ENDPOINT),
# standard, threaded, multinode, stress and ubertest; the default is all of them.
# shellcheck source=lib.sh
source "$(dirname "$0")/lib.sh"

CONFIG=$ROOT/fabtests-config

[[ -x ${FABTESTS_BIN:-}/runfabtests.sh ]] ||
    die "set FABTESTS_BIN to the folder of a fabtests build, which holds runfabtests.sh"
FABTESTS_BIN=$(realpath "$FABTESTS_BIN")
isolate "$@"
# Its clean-up kills every process whose name starts with fi_.
isolated || die "runfabtests.sh needs PID and network namespaces of its own; run as root"

# run_set SET [OPTION...]: one set of runfabtests.sh, with both sides on host a.
run_set() {
    local status=0 seconds=600
    [[ $1 != quick ]] || seconds=120
    "$FABTESTS_BIN/runfabtests.sh" -S -vv -T "$seconds" -p "$FABTESTS_BIN" -f "$CONFIG/uet.exclude" \
        -s "$HOST_A" -c "$HOST_A" -g "$HOST_A" -t "$@" "$FI_PROVIDER" | tee output || status=$?
    awk '/^- name:/ { name = $0 } /^  result: (Fail|Notrun)/ { print $2, name; bad = 1 } END { exit bad }' output
    expect '^  result: Pass' output
    return $status
}

# Many of the tests offer FI_MR_ENDPOINT whether or not they bind their regions.
domain_wide() {
    FI_UET_MR_SCOPE=domain "$@"
}

# fi_ubertest passes even if fi_getinfo found nothing for some of its cases.
ubertest() {
    run_set complex -u "$CONFIG/uet.test"
    expect '^  result: Pass \[([0-9]+)/\1\]' output
}

# Succeeds once fabtests' default port is open on host b.
serving() {
    [[ $(on b ss -Hlun "sport = :9228") ]]
}

# Its clients exit in mid-transfer, and the server must go on serving the next ones.
stress() {
    local command=("$FABTESTS_BIN/fi_rdm_stress" -p "$FI_PROVIDER") server
    ip netns exec b "${command[@]}" -s "$HOST_B" >server.out 2>&1 &
    server=$!
    # The server never ends by itself.
    # shellcheck disable=SC2064
    trap "kill $server" EXIT
    await 10 serving
    within 300 "${command[@]}" -u "$CONFIG/stress.json" "$HOST_B" | tee output
    # The parent ignores how its 16 clients end.
    [[ $(grep -c 'rpc op exit' output) == 16 ]] || die "not every client reached its last step"
    kill -0 $server
}

(($# > 0)) || set -- quick quick-endpoint standard threaded multinode stress ubertest
for set in "$@"; do
    case $set in
    quick) check "$set" domain_wide run_set quick ;;
    quick-endpoint) check "$set" run_set quick -f "$CONFIG/mr-endpoint.exclude" ;;
    standard | threaded | multinode) check "$set" domain_wide run_set "$set" ;;
    stress | ubertest) check "$set" "$set" ;;
    *) die "there is no set $set; see the top of $0" ;;
    esac
    grep -hs '^# Total' "$LOGS/$SUITE/$set/output" || true
done
