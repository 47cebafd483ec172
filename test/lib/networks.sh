# shellcheck shell=bash
# Networks of several hosts between a source and a sink, and test/network/flow.c as their traffic.

# The two ends have these addresses on their loopback interfaces, so that any route can join them.
SOURCE=10.78.0.1
SINK=10.78.0.2

# add_hosts NAME...: each forwards, and hashes UDP ports where it has a choice of routes.
add_hosts() {
    local host
    # shellcheck disable=SC2034 # The suite reads it.
    HOSTS=("$@")
    for host; do
        [[ ! -e /run/netns/$host ]] || ip netns delete "$host"
        ip netns add "$host"
        ip -n "$host" link set lo up
        on "$host" sh -c 'cd /proc/sys/net/ipv4 && echo 1 >ip_forward && echo 1 >fib_multipath_hash_policy &&
            echo 0 >conf/all/rp_filter && echo 0 >conf/default/rp_filter'
    done
    ip -n source address add $SOURCE/32 dev lo
    ip -n sink address add $SINK/32 dev lo
}

# join N HOST HOST MTU[:MTU]: makes the link ethN, on which the hosts are 10.79.N.1 and 10.79.N.2.
join() {
    local link=eth$1 end=1 host
    ip -n "$2" link add "$link" mtu "${4%:*}" type veth peer "$link" mtu "${4#*:}" netns "$3"
    for host in "$2" "$3"; do
        ip -n "$host" address add "10.79.$1.$((end++))/24" dev "$link"
        # With segmentation offload a veth passes a whole burst as one packet, whatever its MTU.
        on "$host" ethtool -K "$link" tx-udp-segmentation "${UET_BENCH_OFFLOAD:-off}" >/dev/null
        ip -n "$host" link set "$link" up
    done
}

# chain MTU...: a link for each argument, from the source over router1, router2 and so on to the sink.
chain() {
    local hosts=(source) n
    for ((n = 1; n < $#; n++)); do hosts+=("router$n"); done
    hosts+=(sink)
    add_hosts "${hosts[@]}"
    for ((n = 1; n <= $#; n++)); do
        join $n "${hosts[n - 1]}" "${hosts[n]}" "${!n}"
        ip -n "${hosts[n - 1]}" route add $SINK via "10.79.$n.2"
        ip -n "${hosts[n]}" route add default via "10.79.$n.1"
    done
}

# shape HOST LINK MBIT [QUEUE]
shape() {
    on "$1" tc qdisc add dev "$2" root tbf rate "$3mbit" burst 32k limit "${4:-512k}"
}

# two_nics MBIT: two links between the ends, and from now on no setting that names an interface.
two_nics() {
    local n
    add_hosts source sink
    for n in 1 2; do
        join $n source sink 9000
        shape source eth$n "$1" 1m
        shape sink eth$n "$1" 1m
    done
    SOURCE='' SINK=''
}

# start_sink BYTES [drain]
start_sink() {
    keep_counters
    mkfifo stop
    FI_UET_IFACE=$SINK ip netns exec sink "$PROGRAMS/flow" "${2:-sink}" "$1" <stop >sink.out &
    SINK_PID=$!
    exec 3>stop
    await 20 test -e address
}

# stop_sink [region|message]: that one must have arrived intact; by default the region.
stop_sink() {
    exec 3>&-
    wait "$SINK_PID"
    cat sink.out "$FI_UET_STATS"
    expect "the ${1:-region} is intact" sink.out
}

from_source() {
    FI_UET_IFACE=$SOURCE on source "$PROGRAMS/flow" "$@" 3>&-
}

# expect_other_congestion SETTING BYTES: with that setting a write fails long before the timeout, and says why.
expect_other_congestion() {
    local start=$SECONDS
    FI_UET_CONGESTION=$1 must_fail from_source once "$2" 2>errors
    expect 'FI_UET_CONGESTION differs' errors
    ((SECONDS - start < 10))
}

# carried LINK: prints the bytes that the sink has received on it.
carried() {
    on sink cat "/sys/class/net/$1/statistics/rx_bytes"
}

# has_carried LINK BYTES
has_carried() {
    (($(carried "$1") >= $2))
}

# await_traffic LINK...: waits until each has carried two more megabytes.
await_traffic() {
    local link
    for link; do
        await 25 has_carried "$link" $(($(carried "$link") + 2000000))
    done
}

# start_checked BYTES: writes and reads back, with every byte checked, until stop_checked.
start_checked() {
    start_sink "$1"
    FI_UET_IFACE=$SOURCE ip netns exec source "$PROGRAMS/flow" checked "$1" 3>&- &
    SOURCE_PID=$!
}

stop_checked() {
    touch enough
    wait "$SOURCE_PID"
    stop_sink region
}
