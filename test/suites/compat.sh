#!/usr/bin/env bash
# This build beside the last release: as peers, as client and daemon, and with its examples, addresses and captures.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../lib/networks.sh
source "$ROOT/test/lib/networks.sh"

if ! need_release quick; then
    skip "the last release" "it is built from commit ${RELEASE:0:7}, which only a full git clone has"
    exit
fi
need_apt jq
isolate "$@"

declare -A BUILD=([old]=$RELEASE_DIR [new]=$FI_PROVIDER_PATH)
# Each peer receives eight messages, writes and reads of this size, and many shorter ones.
LONGEST=$(((1 << 20) + 5))

compile flow network/flow.c -lfabric
compile compat-peer compat/peer.c -lfabric
for example in well_known_key two_jobs orchestrator; do
    compile "old-$example" "$RELEASE_DIR/src/examples/$example.c" -I"$RELEASE_DIR/src/prov/include" -lfabric -pthread
done

# peer a|b old|new ORDER ROLE: its counters go to ./ROLE.counters. It uses the host's daemon, if there is one.
peer() {
    local command=(env FI_PROVIDER_PATH="${BUILD[$2]}" FI_UET_STATS="$PWD/$4.counters")
    [[ ! ${NICD_PIDS[$1]:-} ]] || command+=(FI_UET_DEVICE="/run/$1/nicd.sock")
    [[ $2 == new ]] || command+=(IS_RELEASE=1)
    [[ $2 == new ]] || command+=(IS_RELEASE=1)
    [[ $2 != "${CAPTURED:-}" ]] || command+=(FI_UET_PCAP="$PWD/capture.pcap")
    ! isolated || command+=(ip netns exec "$1")
    # The loader's log proves which library ran.
    LD_DEBUG=files LD_DEBUG_OUTPUT=$4.loaded within 120 "${command[@]}" \
        "$PROGRAMS/compat-peer" "$3" "$LONGEST" "$4" >"$4.out"
}

# exchange ORDER CLIENT SERVER: each of the two is old or new.
exchange() {
    local role status=0
    local -A build=([client]=$2 [server]=$3)
    rm -f ./*.counters ./*.loaded.*
    peer "${SERVER_HOST:-b}" "$3" "$1" server &
    peer a "$2" "$1" client || status=$?
    wait $! || status=$?
    tail ./*.out ./*.counters
    ((status == 0))
    for role in client server; do
        grep -qF "calling init: ${BUILD[${build[$role]}]}/libuet_fi.so" "$role".loaded.*
        expect '^opened .' "$role.out"
        expect '^every byte is right$' "$role.out"
        FI_UET_STATS=$role.counters expect_traffic 1 $((8 * LONGEST))
        expect_counts "$role" 'unexpected > 0' 'deferred > 0' 'refusals == 0' 'pdc_failures == 0'
    done
}

# expect_counts ROLE 'COUNTER OPERATOR NUMBER'...
expect_counts() {
    local condition comparison
    for condition in "${@:2}"; do
        comparison="$(FI_UET_STATS=$1.counters counter "${condition%% *}") ${condition#* }"
        ((comparison)) || die "not true of the $1: $condition"
    done
}

# Both peers do the same, at the same time, so one exchange covers both directions.
# peers ORDER PROTECTION
peers() {
    FI_UET_PROTECTION=$2 exchange "$1" old new
    expect_counts client 'drop_crc == 0'
    expect_counts server 'drop_crc == 0'
}

# The old peer has no shared memory to offer.
neighbours() {
    SERVER_HOST=a exchange ordered old new
    FI_UET_STATS=server.counters expect_link udp
}

# lossy_peers ORDER PROTECTION
lossy_peers() {
    local role
    FI_UET_PROTECTION=$2 FI_UET_FAULTS=drop=2%,duplicate=2%,reorder=5%,corrupt=1% exchange "$1" old new
    for role in client server; do
        expect_counts $role 'resends > 0' 'drop_duplicate > 0'
        [[ $2 != crc ]] || expect_counts $role 'drop_crc > 0'
    done
}

# old_peer_gives_no_credit rccc|both: it takes the requests, and would leave their sender waiting.
old_peer_gives_no_credit() {
    chain 9000
    FI_PROVIDER_PATH=${BUILD[old]} start_sink "$LONGEST"
    expect_other_congestion "$1" "$LONGEST"
    from_source once "$LONGEST"
    stop_sink
}

# through_daemon CLIENT DAEMON ORDER: the peer, on its embedded NIC, is of the client's build.
through_daemon() {
    FI_PROVIDER_PATH=${BUILD[$2]} start_nicd a
    trap 'stop_nicd a' EXIT
    exchange "$3" "$1" "$1"
    "${BUILD[$1]}/uetctl" stats --json --device /run/a/nicd.sock | tee stats
    jq --exit-status ".rx_bytes >= 8 * $LONGEST" stats
    within 60 "${BUILD[$1]}/uetctl" selftest --device /run/a/nicd.sock
}

# The sentence for an error may start with its peer, which the last release leaves out.
same_output() {
    sed -E 's/peer [^ ]+ in job [0-9]+: //' new | diff old -
}

# old_example NAME: it prints on the new library what it prints on its own.
old_example() {
    local build
    keep_counters
    for build in old new; do
        : >"$FI_UET_STATS"
        FI_PROVIDER_PATH=${BUILD[$build]} FI_UET_IFACE=lo within 60 "$PROGRAMS/old-$1" | sort | tee $build
    done
    [[ -s old ]]
    same_output
    expect_traffic 1 1
}

old_orchestrator() {
    local build
    # Its workers become other users, who may be unable to enter the checkout.
    for build in old new; do
        install -D -t /run/$build "${BUILD[$build]}"/{libuet_fi.so,uet-nicd}
    done
    FI_PROVIDER_PATH=/run/new start_nicd a
    trap 'stop_nicd a' EXIT
    for build in old new; do
        FI_PROVIDER_PATH=/run/$build FI_UET_DEVICE=/run/a/nicd.sock within 60 "$PROGRAMS/old-orchestrator" 61001 61002 |
            tee $build
    done
    expect "^user 61002 has: the producer's data" new
    expect '^revoked token: Required key not available' new
    same_output
}

# captures PROTECTION
captures() {
    # The old uetctl is not optimised, so the capture is kept short.
    local before LONGEST=$(((128 << 10) + 1))
    export FI_UET_PROTECTION=$1
    CAPTURED=old exchange ordered old new
    "${BUILD[old]}/uetctl" decode --json capture.pcap >by-old
    "${BUILD[new]}/uetctl" decode --json capture.pcap >by-new
    before=$(wc -l <by-old)
    ((before == $(wc -l <by-new) && before >= $(FI_UET_STATS=client.counters counter tx_packets)))
    # The new uetctl may show more fields.
    paste -d '\n' by-old by-new | jq --null-input --exit-status 'all(inputs; . as $old | input | $old * . == .)'

    CAPTURED=new exchange unordered old new
    "${BUILD[new]}/uetctl" decode --json capture.pcap >appended
    head -n "$before" appended | cmp - by-new
    (($(wc -l <appended) - before >= $(FI_UET_STATS=server.counters counter tx_packets)))
    rm capture.pcap
}

for order in unordered ordered; do
    for protection in none crc; do
        check "old and new peers: $order, protection $protection" peers $order $protection
        check "old and new peers: $order, protection $protection, with loss" lossy_peers $order $protection
    done
    check_hosts "an old client on the new uet-nicd: $order" through_daemon old new $order
    check_hosts "a new client on the old uet-nicd: $order" through_daemon new old $order
done
for congestion in rccc both; do
    check_hosts "an old peer is an error with $congestion" old_peer_gives_no_credit $congestion
done
check "old and new peers on one host" neighbours
check "the old example well_known_key" old_example well_known_key
check "the old example two_jobs" old_example two_jobs
if [[ $(awk '{ print $3 }' /proc/self/uid_map) == 1 ]]; then
    skip "the old example orchestrator" "it needs other users; run as root"
else
    check_hosts "the old example orchestrator" old_orchestrator
fi
for protection in none crc; do
    check "an old capture decodes the same, and takes new packets: protection $protection" captures $protection
done
