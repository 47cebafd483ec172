#!/usr/bin/env bash
# RMA writes and MPI messages over several paths, long paths and shared bottlenecks, beside TCP. Prints a table.
# usage: test/bench/networks.sh [paths|long|sharing|incast]...
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../lib/networks.sh
source "$ROOT/test/lib/networks.sh"

need_build_tools
need_apt iperf3
[[ -f $FI_PROVIDER_PATH/libuet_fi.so ]] || build_uet
mpi=yes
{ need_conda mpich && need_conda intelmpi; } || mpi=
isolate "$@"
isolated || die "the benchmark needs network namespaces; run it as root"
compile flow network/flow.c -lfabric
compile delay-line bench/delay_line.c
compile default-buffers.so bench/default_buffers.c -shared -fPIC
cd "$TMPDIR"

SIZE=$((1 << 20))
# Each flow runs this long before it is measured, and is then measured this long.
WARM_UP=2
MEASURED=${UET_BENCH_SECONDS:-5}

# Sets START, the second at which the next flows begin.
choose_start() {
    START=$((EPOCHSECONDS + 2))
}

await_start() {
    sleep "$(awk -v start="$START" -v now="$EPOCHREALTIME" 'BEGIN { print (start > now ? start - now : 0) }')"
}

# uet_flows COUNT SIZE: prints the MB/s of all together, and the percentage of packets that were resends.
uet_flows() {
    local from sender senders=()
    rm -f stop address bytes.*
    export LD_PRELOAD=$PROGRAMS/default-buffers.so
    start_sink "$2"
    from=$((START + WARM_UP))
    await_start
    for sender in $(seq "$1"); do
        from_source steady "$2" $from $((from + MEASURED)) >"bytes.$sender" &
        senders+=($!)
    done
    for sender in "${senders[@]}"; do wait "$sender"; done
    stop_sink region >/dev/null
    awk -v seconds="$MEASURED" -v resends="$(counter resends)" -v packets="$(counter tx_packets)" \
        -v acks="$(counter tx_acks)" '{ sum += $1 }
        END { printf "%.1f %.1f\n", sum / seconds / 1e6, 100 * resends / (packets - acks) }' bytes.*
}

# Prints its MB/s.
tcp_flow() {
    on sink iperf3 --server --one-off --bind $SINK >/dev/null &
    await 5 listening sink 5201
    await_start
    on source iperf3 --client $SINK --bind $SOURCE --congestion cubic --omit $WARM_UP --time "$MEASURED" --format k |
        awk '/receiver/ { for (i = 1; $i != "Kbits/sec"; i++) rate = $i; printf "%.1f\n", rate / 8000 }'
    wait $!
}

# mpi_pingpong PROVIDER: prints the MB/s of 4 MiB messages. IMB comes with Intel MPI, whose binary interface MPICH shares.
mpi_pingpong() {
    local rank=(env LD_PRELOAD="$MPICH/lib/libmpi.so.12:$PROGRAMS/default-buffers.so" FI_PROVIDER="$1")
    local imb=("$INTELMPI/bin/IMB-MPI1" PingPong -msglog 22:22 -iter "40,200")
    MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 within 120 "$MPICH/bin/mpiexec" \
        -n 1 ip netns exec source "${rank[@]}" FI_{UET,TCP}_IFACE=eth0 "${imb[@]}" : \
        -n 1 ip netns exec sink "${rank[@]}" FI_{UET,TCP}_IFACE=eth9 "${imb[@]}" |
        awk '$1 == 4194304 { printf "%.1f\n", $4 }'
}

# row TITLE UET RESENDS TCP
row() {
    printf '| %s | %s | %s | %s |\n' "$1" "$2" "${3:+$3%}" "${4:-}"
}

in_turn() {
    local uet resends
    choose_start
    read -r uet resends < <(uet_flows 1 $SIZE)
    row "$1" "$uet" "$resends" "$(tcp_flow)"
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

# over_paths TITLE MBIT...
over_paths() {
    equal_cost "${@:2}"
    in_turn "$1"
    [[ ! $mpi ]] || row "The same, MPI ping-pong of 4 MiB" "$(mpi_pingpong uet)" "" "$(mpi_pingpong tcp)"
}

paths() {
    over_paths "Two paths of 1 Gb/s" 1000 1000
    over_paths "Three paths of 1 Gb/s and one of 250 Mb/s" 1000 1000 1000 250
}

long() {
    local milliseconds line host end
    for milliseconds in 10 50; do
        add_hosts source sink
        "$PROGRAMS/delay-line" $((milliseconds / 2)) source sink &
        line=$! end=1
        await 5 ip link show sink &>/dev/null
        for host in source sink; do
            ip link set $host netns $host
            ip -n $host link set $host mtu 9000 txqueuelen 1000 up
            ip -n $host address add "10.79.1.$((end++))/24" dev $host
        done
        ip -n source route add $SINK via 10.79.1.2
        ip -n sink route add $SOURCE via 10.79.1.1
        in_turn "A round trip of $milliseconds ms"
        kill $line
        wait $line || true
    done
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
        row "Both at once through 200 Mb/s, with the queue in the ${place%%[1:]*}" "$uet" "$resends" "$(<tcp)"
    done
}

incast() {
    local uet resends
    chain 9000 9000
    shape router1 eth2 100
    choose_start
    read -r uet resends < <(MEASURED=$((2 * MEASURED)) uet_flows 32 16384)
    row "32 senders into 100 Mb/s" "$uet" "$resends"
}

(($# > 0)) || set -- paths long sharing incast
echo "| Network | uet (MB/s) | Resends | TCP (MB/s) |"
echo "|---|--:|--:|--:|"
for network; do
    case $network in
    paths | long | sharing | incast) ("$network") ;;
    *) die "no network is called '$network'; there are paths, long, sharing and incast" ;;
    esac
done
