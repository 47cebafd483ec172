#!/usr/bin/env bash
# Real sockets across routers, ECMP links, a bottleneck and narrow hops. Each check builds hosts of its own.
# Links are slow, so that no result depends on free processor time.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../lib/networks.sh
source "$ROOT/test/lib/networks.sh"

need_build_tools
isolate "$@"
compile flow network/flow.c -lfabric

MIB=$((1 << 20))

both_links_carried() {
    (($(carried eth1) >= $1 && $(carried eth2) >= $1))
}

# note_ports HOST: keeps the source ports that reach the host on each link.
note_ports() {
    on "$1" nft "table ip ports {
        set eth1 { type inet_service; flags dynamic; }
        set eth2 { type inet_service; flags dynamic; }
        chain input {
            type filter hook prerouting priority -10
            iifname eth1 add @eth1 { udp sport }
            iifname eth2 add @eth2 { udp sport }
        }
    }"
}

# ports_seen HOST LINK
ports_seen() {
    on "$1" nft list set ip ports "$2" | sed -n '/elements/,/}/p' | grep -Eo '[0-9]+' | wc -l
}

# Whether one side tried all eight of its source ports, and the hash gave them all one link.
is_unlucky() {
    local host first second
    for host in source sink; do
        first=$(ports_seen $host eth1 || true) second=$(ports_seen $host eth2 || true)
        ((first * second > 0 || first + second < 8)) || return 0
    done
    return 1
}

# silence_after LINK BYTES: the link carries that much, and then nothing in either direction.
# A drop at the sender would fail its send, so the sink marks its packets for the source to drop.
silence_after() {
    on sink nft "table ip silence {
        quota life { over $2 bytes; }
        chain input { type filter hook prerouting priority 0; iifname $1 quota name life counter drop; }
        chain output { type filter hook postrouting priority 0; oifname $1 quota name life ip ttl set 7; }
    }"
    on source nft "table ip silence {
        chain input { type filter hook prerouting priority 0; ip ttl 7 drop; }
    }"
}

# two_links SIZE [LINK]: prepares for a transfer over two links, of which one goes silent on the way.
two_links() {
    add_hosts source sink
    join 1 source sink 9000
    join 2 source sink 9000
    ip -n source route add $SINK nexthop via 10.79.1.2 nexthop via 10.79.2.2
    ip -n sink route add $SOURCE nexthop via 10.79.1.1 nexthop via 10.79.2.1
    shape source eth1 100
    shape source eth2 100
    note_ports source
    note_ports sink
    (($# == 1)) || silence_after "$2" $(($1 / 32))
    rm -f stop address
    start_sink "$1"
}

# ecmp region|message [LINK]: one write, or one ordered send.
ecmp() {
    local size=$((24 * MIB)) into=$1 attempt
    local -A role=([region]=once [message]=ordered)
    shift
    for attempt in 1 2 3; do
        two_links $size "$@"
        # The hash may give a link only one of the eight source ports.
        if from_source "${role[$into]}" $size && both_links_carried $((size / 32)); then
            break
        fi
        echo "attempt $attempt: eth1 carried $(carried eth1) bytes, and eth2 $(carried eth2)"
        is_unlucky
        ((attempt < 3))
        exec 3>&-
        wait "$SINK_PID" || true
    done
    stop_sink "$into"
    if (($# > 0)); then
        on sink nft list table ip silence | tee silence
        expect 'counter packets [1-9]' silence
    fi
}

incast() {
    # A round trip through the full queue takes 40 ms, and shares need some hundreds to even out.
    local size=65536 mbit=100 seconds=24 from sender senders=()
    chain 9000 9000
    shape router1 eth2 $mbit
    start_sink $size
    from=$((EPOCHSECONDS + 4))
    for sender in {1..8}; do
        from_source steady $size $from $((from + seconds)) >"bytes.$sender" &
        senders+=($!)
    done
    for sender in "${senders[@]}"; do wait "$sender"; done
    stop_sink
    on router1 tc -s qdisc show dev eth2
    awk -v capacity=$((mbit * 125000 * seconds)) '
        { print; sum += $1; squares += $1 * $1 }
        END {
            share = sum / capacity; jain = sum * sum / (NR * squares)
            printf "goodput is %.3f of the rate, and the Jain index %.3f\n", share, jain
            exit !(NR == 8 && share >= 0.85 && jain >= 0.95)
        }' bytes.*
}

# Writes, reads and sends 1 MiB. No host may see an IP fragment.
cross() {
    local host
    start_sink $MIB
    from_source mixed $MIB
    stop_sink
    expect 'the message is intact' sink.out
    for host in "${HOSTS[@]}"; do
        on "$host" nstat --ignore --noupdate --zeros IpFragCreates IpReasmReqds | tee fragments
        [[ $(awk '$2 == 0' fragments | wc -l) == 2 ]] || die "$host saw fragments"
    done
}

# path MTU...
path() {
    chain "$@"
    cross
}

path_without_icmp() {
    local host
    chain "$@"
    for host in "${HOSTS[@]}"; do
        on "$host" nft "table ip quiet { chain output { type filter hook output priority 0; ip protocol icmp drop; }; }"
    done
    cross
}

# The smallest UET payload is 1024 bytes.
too_narrow() {
    chain 9000 1000 9000
    start_sink $MIB
    must_fail from_source once $MIB 2>errors
    expect 'MTU' errors
    exec 3>&-
    wait "$SINK_PID" || true
}

# with_credit rccc|both COMMAND...
with_credit() {
    export FI_UET_CONGESTION=$1
    "${@:2}"
}

lossy_narrow_path() {
    export FI_UET_FAULTS=drop=5%,duplicate=2%,reorder=5%
    path 9000 1500 9000
    (($(counter resends) > 0))
}

secure_path() {
    "$FI_PROVIDER_PATH/uetctl" key new key
    export FI_UET_PROTECTION=tss FI_UET_KEY_FILE=$PWD/key
    lossy_narrow_path
}

two_rails() {
    two_nics 100
    start_checked $MIB
    await_traffic eth1 eth2
    stop_checked
}

one_host() {
    add_hosts source sink
    start_sink $MIB
    FI_UET_IFACE=$SINK on sink "$PROGRAMS/flow" mixed $MIB 3>&-
    stop_sink
    expect 'the message is intact' sink.out
    expect_link shm
}

mismatch() {
    local theirs ours
    chain 9000
    for theirs in nscc rccc both; do
        rm -f stop address
        FI_UET_CONGESTION=$theirs start_sink $MIB
        for ours in nscc rccc both; do
            [[ $ours == "$theirs" ]] || expect_other_congestion $ours $MIB
        done
        FI_UET_CONGESTION=$theirs from_source once $MIB
        stop_sink
    done
}

check_hosts "one write uses two ECMP links" ecmp region
check_hosts "and survives the first going silent" ecmp region eth1
check_hosts "and survives the second going silent" ecmp region eth2
check_hosts "one ordered send uses two ECMP links" ecmp message
check_hosts "eight senders fill a bottleneck and share it fairly" incast
for mtu in 1280 1500 9000; do
    check_hosts "MTU $mtu" path $mtu
done
check_hosts "MTU 9000 at the source and 1500 at the sink" path 9000:1500
check_hosts "MTU 1500 at the source and 9000 at the sink" path 1500:9000
check_hosts "a narrow hop that sends ICMP" path 9000 1500 9000
check_hosts "a narrow hop that sends no ICMP" path_without_icmp 9000 1500 9000
check_hosts "a hop too narrow for any payload gives an error that names the MTU" too_narrow
for congestion in rccc both; do
    check_hosts "$congestion: a narrow hop, with loss" with_credit $congestion lossy_narrow_path
    check_hosts "$congestion: the same under TSS" with_credit $congestion secure_path
    check_hosts "$congestion: two NICs" with_credit $congestion two_rails
    check_hosts "$congestion: shared memory" with_credit $congestion one_host
done
check_hosts "another FI_UET_CONGESTION gives an error that names it" mismatch
