# shellcheck shell=bash
# For the suites that test uetctl, which must be on the path.

# holds FILE FILTER: the jq filter is true of the array of the file's JSON lines.
holds() {
    jq --slurp --exit-status "$2" "$1" || die "not true of $1: $2"
}

# refuses PATTERN ARGUMENT...
refuses() {
    must_fail within 20 uetctl "${@:2}" 2>errors
    expect "$1" errors
}

fi_pair() {
    local command=(fi_pingpong -p uet -e rdm -c -I 5 -S 100000)
    within 60 "${command[@]}" &
    await 10 listening a 47592
    within 60 "${command[@]}" 127.0.0.1
    wait $!
}

# saw_all FILTER [OPTION...]: the jq filter makes ./sent of the packets in ./kernel.pcap.
saw_all() {
    uetctl decode --json "${@:2}" kernel.pcap | jq -c "$1" | sort -u | cmp - sent
}

# with_ping_server ADDRESS COMMAND...
with_ping_server() {
    unset FI_UET_IFACE
    ip netns exec b uetctl ping --serve --iface "$1" 2>server.log &
    PING_SERVER=$!
    trap 'kill $PING_SERVER; wait $PING_SERVER || true; on b nft flush ruleset' EXIT
    await 20 grep -q answering server.log
    "${@:2}"
}

# pings HOST FILTER: the filter is true of the report, and the status says whether that has problems.
pings() {
    local status=0
    within 60 uetctl ping --json --timeout 20 --duration 0.05 "$1" >report || status=$?
    cat report
    holds report "first | ($2) and (.problems != []) == ($status == 1)"
}

# shellcheck disable=SC2034 # The suites use it.
HEALTHY='.problems == [] and .round_trip_seconds > 0 and .mtu == 9000 and .payload == 8192 and .ecn == "kept" and
    .working_routes == 16 and .bits_per_second > 0'
