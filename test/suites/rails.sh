#!/usr/bin/env bash
# Hosts with two NICs each. Links are slow, so that no result depends on free processor time.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../lib/networks.sh
source "$ROOT/test/lib/networks.sh"

need_build_tools
need_apt jq
isolate "$@"
compile flow network/flow.c -lfabric
compile slow-eth1.so network/slow_eth1.c -shared -fPIC

MIB=$((1 << 20))
SIZE=$((16 * MIB))
MBIT=100

# transfer ROLE [region|message]
transfer() {
    start_sink $SIZE
    from_source "$1" $SIZE
    stop_sink "${2:-region}"
    echo "eth1 carried $(carried eth1) bytes, and eth2 $(carried eth2)"
}

shares() {
    transfer "$@"
    has_carried eth1 $((SIZE / 4))
    has_carried eth2 $((SIZE / 4))
    (($(counter rail_tx_bytes) >= SIZE / 4))
}

both_are_used() {
    two_nics $MBIT
    shares "$@"
}

with_crc_and_loss() {
    export FI_UET_PROTECTION=crc FI_UET_FAULTS=drop=1%,corrupt=0.001
    two_nics $MBIT
    start_checked $MIB
    await_traffic eth1 eth2
    stop_checked
}

# The kernel's routes alone would send everything by the first NIC.
in_one_subnet() {
    local host end=1 n
    two_nics $MBIT
    for host in source sink; do
        on $host sh -c 'echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore'
        for n in 1 2; do
            ip -n $host address flush dev eth$n
            ip -n $host address add "10.79.0.$((n * 8 + end))/24" dev eth$n
        done
        end=2
    done
    shares once
}

# MPI gives its ranks different interfaces.
with_homes_on_different_nics() {
    export FI_UET_RAILS=auto
    two_nics $MBIT
    SOURCE=eth1 SINK=eth2
    shares once
}

# only_first [SETTING...]: the second NIC carries little more than probes.
only_first() {
    (($# == 0)) || export "${@?}"
    transfer once
    (($(carried eth2) < MIB / 4 && $(counter rail_tx_bytes) == 0))
}

turned_off() {
    two_nics 400
    only_first FI_UET_RAILS=off
}

one_interface_named() {
    two_nics 400
    SOURCE=eth1 SINK=eth1
    only_first
}

narrower_rail() {
    two_nics 400
    ip -n sink link set eth2 mtu 1500
    only_first
}

not_a_bridge() {
    local host end=1
    two_nics 400
    for host in source sink; do
        ip -n $host address flush dev eth2
        ip -n $host link add br0 up type bridge
        ip -n $host link set eth2 master br0
        ip -n $host address add "10.79.2.$((end++))/24" dev br0
    done
    only_first
}

silent_address() {
    two_nics 400
    on sink nft "table ip silence {
        chain input { type filter hook prerouting priority 0; iifname eth2 ip protocol udp counter drop; }
    }"
    only_first
    on sink nft list table ip silence | tee silence
    # Four probes of its own, and the replies to the sink's four.
    expect 'counter packets [1-8] ' silence
}

# fails_over HOST LINK OTHER
fails_over() {
    two_nics $MBIT
    start_checked $MIB
    await_traffic eth1 eth2
    ip -n "$1" link set "$2" down
    await_traffic "$3" "$3"
    ip -n "$1" link set "$2" up
    await_traffic eth1 eth2
    stop_checked
}

between_daemons() {
    local host
    two_nics $MBIT
    for host in source sink; do
        ip netns exec $host "$FI_PROVIDER_PATH/uet-nicd" --socket "/run/$host.sock" &
        await 20 test -S "/run/$host.sock"
    done
    FI_UET_DEVICE=/run/sink.sock start_sink $SIZE
    FI_UET_DEVICE=/run/source.sock from_source once $SIZE
    stop_sink
    # shellcheck disable=SC2046 # They are numbers.
    kill $(jobs -p)
    has_carried eth1 $((SIZE / 4))
    has_carried eth2 $((SIZE / 4))
}

beside_a_management_link() {
    export LD_PRELOAD=$PROGRAMS/slow-eth1.so
    two_nics $MBIT
    ip -n source route add default via 10.79.1.2
    ip -n sink route add default via 10.79.1.1
    start_checked $MIB
    await_traffic eth2
    local before
    before=$(carried eth1)
    await_traffic eth2 eth2
    (($(carried eth1) - before < 2000000))
    ip -n source link set eth2 down
    await_traffic eth1
    stop_checked
}

# shows FILTER ARGUMENT...: the jq filter is true of what uetctl says on the source.
shows() {
    on source "$FI_PROVIDER_PATH/uetctl" --json "${@:2}" | tee -a shown | jq --slurp --exit-status "$1" >/dev/null
}

tools_show_rails() {
    local ping=(ping --timeout 20 --duration 0.01 10.79.1.2)
    two_nics $MBIT
    start_checked $MIB
    await 30 shows 'any(.peers[].rails == 1)' peers
    stop_checked
    FI_UET_RAILS=auto ip netns exec sink "$FI_PROVIDER_PATH/uetctl" ping --serve --iface eth1 2>server.log &
    await 20 grep -q answering server.log
    shows 'first.rails == [{address: "10.79.2.2", answers: true}]' "${ping[@]}"
    on sink nft "table ip silence { chain input { type filter hook prerouting priority 0; iifname eth2 drop; }; }"
    shows 'first.rails == [{address: "10.79.2.2", answers: false}]' "${ping[@]}"
    kill $!
}

unknown_name() {
    two_nics $MBIT
    FI_UET_RAILS=eth7 FI_LOG_LEVEL=warn must_fail from_source once 8 2>errors
    expect 'FI_UET_RAILS=eth7 .* eth2 \(10.79.2.1\)' errors
}

check_hosts "one write uses both NICs, unasked" both_are_used once
check_hosts "so does one ordered send" both_are_used ordered message
check_hosts "and writes and reads with crc and loss" with_crc_and_loss
check_hosts "and NICs in one subnet" in_one_subnet
check_hosts "and peers whose home addresses are on different NICs" with_homes_on_different_nics
check_hosts "and two daemons" between_daemons
check_hosts "FI_UET_RAILS=off leaves one" turned_off
check_hosts "so does FI_UET_IFACE" one_interface_named
check_hosts "a NIC with a smaller MTU is left out" narrower_rail
check_hosts "so is a bridge" not_a_bridge
check_hosts "an address that does not answer gets a few probes" silent_address
check_hosts "the sender's first NIC goes down and comes back" fails_over source eth1 eth2
check_hosts "the receiver's first NIC does" fails_over sink eth1 eth2
check_hosts "the second NIC does" fails_over source eth2 eth1
check_hosts "a slower link with the default route only stands by" beside_a_management_link
check_hosts "a name that no interface has is refused" unknown_name
check_hosts "uetctl peers and ping show them" tools_show_rails
