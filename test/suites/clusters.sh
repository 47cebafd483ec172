#!/usr/bin/env bash
# What real networks and hosts do to a job: firewalls, NAT, links that flap, odd addresses and stopped processes.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../lib/networks.sh
source "$ROOT/test/lib/networks.sh"

need_build_tools
need_system_openmpi
isolate "$@"
compile flow network/flow.c -lfabric
compile old-kernel.so network/old_kernel.c -shared -fPIC
compile_mpi stopped-rank mpi/stopped_rank.c

MIB=$((1 << 20))

# filter RULE...: what the router does with the packets that it forwards.
filter() {
    on router1 nft "table ip filter { chain forward { type filter hook forward priority 0; $(printf '%s; ' "$@") }; }"
}

# Short and long writes and reads.
talk() {
    start_sink $((4 * MIB))
    from_source checked 8 300
    from_source checked $((4 * MIB)) 3
    stop_sink
}

rules_were_met() {
    on router1 nft list ruleset | tee rules
    expect 'counter packets [1-9]' rules
}

# behind RULE...
behind() {
    chain 9000 9000
    filter "$@"
    talk
    rules_were_met
}

behind_nat() {
    chain 9000 9000
    on router1 nft "table ip nat { chain out { type nat hook postrouting priority 100; oifname eth2 counter masquerade random; }; }"
    talk
    rules_were_met
}

within_open_ports() {
    export FI_UET_PORTS=' 50000 - 50100 '
    chain 9000 9000
    filter 'udp sport 50000-50100 udp dport 50000-50100 accept' 'meta l4proto icmp drop' 'counter drop'
    start_checked $MIB
    await_traffic eth2
    { on source ss -Hanut && on sink ss -Hanut; } | tee sockets
    stop_checked
    on router1 nft list ruleset | tee rules
    expect 'counter packets 0 ' rules
    awk '{ sub(/.*:/, "", $5) } $5 < 50000 || $5 > 50100 { bad = 1 } END { exit bad || NR <= 4 }' sockets
}

with_one_port() {
    export FI_UET_PORTS=50000-50000
    chain 9000 9000
    start_checked $MIB
    await_traffic eth2
    FI_LOG_LEVEL=warn must_fail from_source once 8 2>errors
    expect 'every port .* is in use; FI_UET_PORTS' errors
    stop_checked
}

on_another_kernel() {
    chain 9000 9000
    start_sink 8
    LD_PRELOAD=$PROGRAMS/old-kernel.so from_source burst 8 2>errors
    cat errors
    [[ $(grep -c '64 segments' errors) == 1 ]]
    # The source's counts alone, since the sink is still open.
    (($(counter tx_packets) > 8 * $(counter tx_batches)))
    stop_sink
}

# flap HOST LINK
flap() {
    chain 9000 9000
    shape source eth1 100
    start_checked $MIB
    for _ in 1 2; do
        await_traffic eth2
        ip -n "$1" route save >routes
        ip -n "$1" link set "$2" down
        sleep 0.3
        ip -n "$1" link set "$2" up
        ip -n "$1" route restore <routes
    done
    await_traffic eth2
    stop_checked
}

# for_a_moment FAULT REMEDY: two commands, in the midst of traffic.
for_a_moment() {
    chain 9000 9000
    shape source eth1 100
    start_checked $MIB
    await_traffic eth2
    eval "$1"
    sleep 0.3
    eval "$2"
    await_traffic eth2
    stop_checked
}

with_link_local_addresses() {
    local host end=1
    add_hosts source sink
    join 1 source sink 9000
    for host in source sink; do
        ip -n $host address flush dev eth1
        ip -n $host address add "fe80::$((end++))/64" dev eth1 nodad
    done
    SOURCE=fe80::1%eth1 SINK=fe80::2%eth1
    talk
}

# Routed fabrics give interfaces no address of their own.
with_addresses_on_loopback() {
    local host
    add_hosts source sink
    join 1 source sink 9000
    for host in source sink; do
        ip -n $host address flush dev eth1
        ip -n $host route add 10.78.0.0/24 dev eth1
    done
    SOURCE='' SINK=''
    talk
}

# in_folder NAME PORT COMMAND...: runs it in the background, with processes that have ports of their own.
in_folder() {
    mkdir "$1"
    (cd "$1" && FI_UET_PORTS=$2-$(($2 + 99)) "${@:3}") >"$1/log" 2>&1 &
    SCENARIOS+=("$1:$!")
}

# Longer than the 30 s for which a peer may be silent.
export UET_TEST_STOP_SECONDS=${UET_TEST_STOP_SECONDS:-36}

has_had_an_answer() {
    [[ $("$UETCTL" peers --json --pid "$SOURCE_PID" 2>&1) =~ \"round_trip_seconds\":[0-9] ]]
}

start_pair() {
    start_checked 65536
    await 20 has_had_an_answer
}

# mpi_rank_is_stopped LINKS
mpi_rank_is_stopped() {
    local rank
    keep_counters
    FI_UET_LINKS=$1 MPI_SECONDS=$((MPI_SECONDS + UET_TEST_STOP_SECONDS)) system_openmpi 2 "$PROGRAMS/stopped-rank" >output &
    await 60 grep -qs '^rank 1 is process' output
    rank=$(awk '/^rank 1 is process/ { print $5 }' output)
    await 20 grep -q '^State:.T' "/proc/$rank/status"
    touch stopped
    sleep "$UET_TEST_STOP_SECONDS"
    kill -CONT "$rank"
    wait $!
    expect_traffic 2 $MIB
    expect_link "${1%,*}"
}

sink_is_stopped() {
    start_pair
    kill -STOP "$SINK_PID"
    sleep "$UET_TEST_STOP_SECONDS"
    kill -CONT "$SINK_PID"
    stop_checked
}

sink_is_stopped_before_first_contact() {
    start_sink $MIB
    kill -STOP "$SINK_PID"
    from_source mixed $MIB &
    sleep "$UET_TEST_STOP_SECONDS"
    kill -CONT "$SINK_PID"
    wait $!
    stop_sink
}

source_is_stopped() {
    start_pair
    kill -STOP "$SOURCE_PID"
    sleep "$UET_TEST_STOP_SECONDS"
    kill -CONT "$SOURCE_PID"
    stop_checked
}

# The sink stops first and goes on last. A timeout that is set counts no time in which the source was stopped itself.
both_are_stopped() {
    FI_UET_TIMEOUT=20 start_pair
    kill -STOP "$SINK_PID"
    sleep 2
    kill -STOP "$SOURCE_PID"
    sleep 25
    kill -CONT "$SOURCE_PID"
    sleep 4
    kill -CONT "$SINK_PID"
    stop_checked
}

source_times_out() {
    must_fail wait "$SOURCE_PID"
    kill -KILL "$SINK_PID"
    expect 'silent for' log
}

a_set_timeout_ends_the_wait() {
    FI_UET_TIMEOUT=10 start_pair
    kill -STOP "$SINK_PID"
    source_times_out
}

# cut_off PROTOCOLS: from the running sink.
cut_off() {
    start_pair
    on router1 nft add rule ip filter forward meta l4proto "{ $1 }" th dport "$FI_UET_PORTS" drop
    source_times_out
}

# They only wait, so all run at once.
stops_and_silences() {
    local scenario status=0
    chain 9000 9000
    shape source eth1 20
    filter counter
    SCENARIOS=()
    in_folder sink 50000 sink_is_stopped
    in_folder first-contact 50100 sink_is_stopped_before_first_contact
    in_folder source 50200 source_is_stopped
    in_folder both 50300 both_are_stopped
    in_folder set-timeout 50400 a_set_timeout_ends_the_wait
    in_folder silent-host 50500 cut_off tcp,udp
    in_folder no-udp 50600 cut_off udp
    in_folder mpi-udp 50700 mpi_rank_is_stopped udp
    in_folder mpi-shm 50800 mpi_rank_is_stopped shm,udp
    for scenario in "${SCENARIOS[@]}"; do
        wait "${scenario#*:}" || { status=1 && echo "${scenario%:*} failed:" && cat "${scenario%:*}/log"; }
    done
    return $status
}

check_hosts "a router rejects flows that the client did not start" \
    behind 'ct state established accept' 'iifname eth1 accept' 'counter reject'
check_hosts "a router drops them" behind 'ct state established accept' 'iifname eth1 accept' 'counter drop'
check_hosts "a router translates addresses and ports" behind_nat
check_hosts "a router drops every packet that has ECN" behind 'ip ecn != not-ect counter drop'
check_hosts "or only those of the server" behind 'iifname eth2 ip ecn != not-ect counter drop'
check_hosts "a firewall opens only FI_UET_PORTS" within_open_ports
check_hosts "one port serves one domain, and the next is told why not" with_one_port
check_hosts "a kernel lacks IP_MTU, and takes only 63 segments" on_another_kernel
check_hosts "the sender's link flaps" flap source eth1
check_hosts "the receiver's link flaps" flap sink eth2
check_hosts "a router forbids everything for a moment" \
    for_a_moment "filter 'reject with icmp admin-prohibited'" "on router1 nft flush ruleset"
check_hosts "the sender's own firewall does" for_a_moment \
    "on source nft 'table ip own { chain out { type filter hook output priority 0; drop; }; }'" "on source nft flush ruleset"
check_hosts "the sender loses its address for a moment" \
    for_a_moment "ip -n source address delete $SOURCE/32 dev lo" "ip -n source address add $SOURCE/32 dev lo"
check_hosts "the hosts talk between link-local IPv6 addresses" with_link_local_addresses
check_hosts "each host's only address is on its loopback interface" with_addresses_on_loopback
check_hosts "stopped peers are waited for, and silent ones are not" stops_and_silences
