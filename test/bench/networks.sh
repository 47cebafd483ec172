#!/usr/bin/env bash
# Several NICs, several paths, long paths and shared bottlenecks, beside TCP. Prints a table, and draws it.
# usage: test/bench/networks.sh [NETWORK...]
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../lib/networks.sh
source "$ROOT/test/lib/networks.sh"

need_build_tools
need_apt iperf3
[[ -f $FI_PROVIDER_PATH/libuet_fi.so ]] || build_uet
need_pip bench matplotlib
mpi=yes
{ need_conda mpich && need_conda openmpi5; } || mpi=
isolate "$@"
isolated || die "the benchmark needs network namespaces; run it as root"
compile flow network/flow.c -lfabric
compile delay-line bench/delay_line.c
compile default-buffers.so bench/default_buffers.c -shared -fPIC
[[ ! $mpi ]] || compile_mpi pingpong-mpich bench/mpi_pingpong.c "$MPICH"
[[ ! $mpi ]] || compile_mpi pingpong-openmpi5 bench/mpi_pingpong.c "$OPENMPI5"
cd "$TMPDIR"

NETWORKS=(nics paths unequal failover buffers long cold sharing incast daemons)
DEFAULT_BUFFERS=$PROGRAMS/default-buffers.so
SIZE=$((1 << 20))
# Each flow runs this long before it is measured, and is then measured this long.
WARM_UP=2
MEASURED=${UET_BENCH_SECONDS:-5}
# Linux's default, which TCP keeps in any case.
: "${UET_BENCH_OFFLOAD:=on}"

# Sets START, the second at which the next flows begin.
choose_start() {
    START=$((EPOCHSECONDS + 2))
}

await_start() {
    sleep "$(awk -v start="$START" -v now="$EPOCHREALTIME" 'BEGIN { print (start > now ? start - now : 0) }')"
}

# uet_flows COUNT SIZE [steady|reads|sends]: prints the MB/s of all together, and the percentage of packets that were resends.
uet_flows() {
    local from sender senders=() role=${3:-steady}
    local -A sink=([sends]=drain) result=([sends]=message)
    rm -f stop address bytes.*
    export LD_PRELOAD=$DEFAULT_BUFFERS
    start_sink "$2" "${sink[$role]:-}"
    from=$((START + WARM_UP))
    await_start
    for sender in $(seq "$1"); do
        from_source "$role" "$2" $from $((from + MEASURED)) >"bytes.$sender" &
        senders+=($!)
    done
    for sender in "${senders[@]}"; do wait "$sender"; done
    stop_sink "${result[$role]:-}" >/dev/null
    awk -v seconds="$MEASURED" -v resends="$(counter resends)" -v packets="$(counter tx_packets)" \
        -v acks="$(counter tx_acks)" '{ sum += $1 }
        END { printf "%.1f %.1f\n", sum / seconds / 1e6, 100 * resends / (packets - acks) }' bytes.*
}

# Prints its MB/s.
tcp_flow() {
    local address=${SINK:-10.79.1.2}
    on sink iperf3 --server --one-off --bind "$address" >/dev/null &
    await 5 listening sink 5201
    await_start
    on source iperf3 --client "$address" --bind "${SOURCE:-10.79.1.1}" --congestion cubic --omit "$WARM_UP" \
        --time "$MEASURED" --format k |
        awk '/receiver/ { for (i = 1; $i != "Kbits/sec"; i++) rate = $i; printf "%.1f\n", rate / 8000 }'
    wait $!
}

# mpi_pingpong mpich|openmpi5 PROVIDER: prints the MB/s of 4 MiB messages.
mpi_pingpong() {
    local rank=(env LD_PRELOAD="$DEFAULT_BUFFERS") program=("$PROGRAMS/pingpong-$1" $((4 * SIZE)) "$MEASURED")
    local near=${SOURCE:+eth0} far=${SINK:+eth9}
    local first=("${rank[@]}" FI_UET_IFACE="$near" FI_TCP_IFACE="${near:-eth1}" "${program[@]}")
    local second=("${rank[@]}" FI_UET_IFACE="$far" FI_TCP_IFACE="${far:-eth1}" "${program[@]}")
    export FI_PROVIDER=$2
    # It is on purpose that the job bypasses uet.
    [[ $2 == uet ]] || exec 2> >(grep -v '^uetctl:' >&2)
    if [[ $1 == mpich ]]; then
        MPIR_CVAR_NOLOCAL=1 mpich 1 ip netns exec source "${first[@]}" : -n 1 ip netns exec sink "${second[@]}"
    else
        # Its ranks reach their launcher over loopback.
        launch ip netns exec source "$OPENMPI5/bin/mpirun" --bind-to none \
            --mca plm_rsh_agent "$ROOT/test/mpi/remote-shell.sh" --host a -n 1 "${first[@]}" : --host sink -n 1 "${second[@]}"
    fi
}

# row NETWORK TRAFFIC UET TCP NOTE
row() {
    printf '| %s | %s | %s | %s | %s |\n' "$1" "$2" "$3" "${4:-}" "${5:-}"
}

# uet_row NETWORK steady|reads|sends [TCP]
uet_row() {
    local uet resends
    choose_start
    read -r uet resends < <(uet_flows 1 $SIZE "$2")
    row "$1" "${2/steady/writes}" "$uet" "${3:-}" "$resends% resends"
}

all_traffic() {
    uet_row "$1" steady "$(START=0 tcp_flow)"
    uet_row "$1" reads
    uet_row "$1" sends
    [[ ! $mpi ]] || row "$1" MPICH "$(mpi_pingpong mpich uet)" "$(mpi_pingpong mpich tcp)"
    [[ ! $mpi ]] || row "$1" "Open MPI" "$(mpi_pingpong openmpi5 uet)" "$(mpi_pingpong openmpi5 tcp)"
}

# equal_cost MBIT...: each end has a router, and those are joined by a path of each rate.
equal_cost() {
    local n=1 rate router there=() back=()
    add_hosts source near far sink
    join 0 source near 9000
    join 9 far sink 9000
    ip -n source route add default via 10.79.0.2
    ip -n sink route add default via 10.79.9.1
    ip -n near route add $SOURCE via 10.79.0.1
    ip -n far route add $SINK via 10.79.9.2
    for rate; do
        join $n near far 9000
        shape near eth$n "$rate" 1m
        shape far eth$n "$rate" 1m
        there+=(nexthop via "10.79.$n.2") back+=(nexthop via "10.79.$((n++)).1")
    done
    ip -n near route add default "${there[@]}"
    ip -n far route add default "${back[@]}"
    # A router would otherwise reuse the hash that the sending socket left on the packet.
    for router in near far; do
        on $router sh -c 'cd /proc/sys/net/ipv4 && echo 3 >fib_multipath_hash_policy && echo 55 >fib_multipath_hash_fields'
    done
}

nics() {
    two_nics 1000
    all_traffic "Two NICs of 1 Gb/s"
}

paths() {
    equal_cost 1000 1000
    all_traffic "Two paths of 1 Gb/s"
}

unequal() {
    equal_cost 1000 1000 1000 250
    all_traffic "Three paths of 1 Gb/s and one of 250 Mb/s"
}

failover() {
    local n
    export LD_PRELOAD=$DEFAULT_BUFFERS
    two_nics 1000
    for n in 1 2; do
        rm -f stop address enough
        start_checked $SIZE >log
        await_traffic eth1 eth2
        ip -n source link set eth$n down
        sleep 2
        ip -n source link set eth$n up
        await_traffic eth1 eth2
        stop_checked >/dev/null
        row "NIC $n of 2 goes down and comes back" "writes and reads" "" "" "$(<log)"
    done
}

buffers() {
    local role large
    chain 9000
    for role in steady sends; do
        choose_start
        read -r large _ < <(DEFAULT_BUFFERS='' uet_flows 1 $SIZE $role)
        uet_row "One veth link" $role | sed "s/ |$/; $large MB\/s with large buffers |/"
    done
}

# delay MILLISECONDS: joins the two ends with that round trip, until the caller's shell ends.
delay() {
    local host end=1
    add_hosts source sink
    "$PROGRAMS/delay-line" $(($1 / 2)) source sink >/dev/null &
    # shellcheck disable=SC2064 # It is this process id that is meant.
    trap "kill $!; wait $! || true" EXIT
    await 5 ip link show sink &>/dev/null
    for host in source sink; do
        ip link set $host netns $host
        ip -n $host link set $host mtu 9000 txqueuelen 1000 up
        ip -n $host address add "10.79.1.$((end++))/24" dev $host
    done
    ip -n source route add "$SINK" via 10.79.1.2
    ip -n sink route add "$SOURCE" via 10.79.1.1
}

long() {
    local milliseconds
    for milliseconds in 10 50; do
        (delay $milliseconds && uet_row "A round trip of $milliseconds ms" steady "$(START=0 tcp_flow)")
    done
}

# What waits for the answer to ARP is cut to 64 KB, so the first flight loses packets.
cold() {
    local cold warm WARM_UP=0
    delay 50
    on source sh -c 'echo 65536 >/proc/sys/net/ipv4/neigh/source/unres_qlen_bytes'
    choose_start
    read -r cold _ < <(uet_flows 1 $SIZE)
    choose_start
    read -r warm _ < <(uet_flows 1 $SIZE)
    row "50 ms from the start, with a cold ARP cache" writes "$cold" "" "$warm MB/s with a warm one"
}

sharing() {
    local place uet resends
    for place in router1:eth2 source:eth1; do
        chain 9000 9000
        shape "${place%:*}" "${place#*:}" 200 1m
        choose_start
        tcp_flow >tcp &
        read -r uet resends < <(uet_flows 1 $((SIZE / 4)))
        wait $!
        row "200 Mb/s, with the queue in the ${place%%[1:]*}" "both at once" "$uet" "$(<tcp)" "$resends% resends"
    done
}

incast() {
    local uet resends slowest congestion
    chain 9000 9000
    shape router1 eth2 100
    for congestion in nscc rccc both; do
        choose_start
        read -r uet resends < <(FI_UET_CONGESTION=$congestion MEASURED=$((2 * MEASURED)) uet_flows 32 16384)
        slowest=$(sort -n bytes.* | awk 'NR == 1 { least = $1 } { sum += $1 } END { printf "%.0f", 100 * least * NR / sum }')
        row "32 senders into 100 Mb/s" "writes, $congestion" "$uet" "" "$resends% resends; the slowest gets $slowest% of the mean"
    done
}

daemons() {
    local host stream
    chain 9000
    for host in source sink; do
        LD_PRELOAD=$DEFAULT_BUFFERS ip netns exec $host "$FI_PROVIDER_PATH/uet-nicd" --iface eth1 \
            --socket "/run/$host.sock" 2>/dev/null &
        await 20 test -S "/run/$host.sock"
    done
    rm -f stop address
    FI_UET_DEVICE=/run/sink.sock start_sink $SIZE
    export FI_UET_DEVICE=/run/source.sock
    choose_start
    from_source steady $SIZE $START $((START + MEASURED)) >bytes &
    stream=$!
    await_start
    from_source ping 8 >log
    wait $stream
    stop_sink >/dev/null
    # shellcheck disable=SC2046 # They are numbers.
    kill $(jobs -p)
    row "Two daemons" "8 B beside a stream" "$(($(<bytes) / MEASURED / 1000000))" "" "$(<log)"
}

(($# > 0)) || set -- "${NETWORKS[@]}"
for network; do
    [[ " ${NETWORKS[*]} " == *" $network "* ]] || die "no network is called '$network'; there are ${NETWORKS[*]}"
done
mkdir -p "$TARGET/bench"
{
    echo "| Network | Traffic | uet (MB/s) | TCP (MB/s) | |"
    echo "|---|---|--:|--:|---|"
    for network; do ("$network"); done
} | tee "$TARGET/bench/networks.md"
"$UET_TEST_CACHE/bench/bin/python" -B "$ROOT/test/bench/network_plot.py" "$TARGET"/bench/networks.{md,svg}
