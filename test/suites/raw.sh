#!/usr/bin/env bash
# The raw link: the protocol tester, routes and neighbours, trimming, rights, MPI and the API tests.
# shellcheck disable=SC2153 # LINK is no misspelling of SINK.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../conform/lib.sh
source "$ROOT/test/conform/lib.sh"
# shellcheck source=../lib/networks.sh
source "$ROOT/test/lib/networks.sh"

need_build_tools
need_system_openmpi
need_apt jq
need_libfabric2 || say "there is no libfabric 2.x, so the tests that need it will be skipped"
isolated || [[ -x $TARGET/debug/uet-trimming-switch ]] || build_test_tools
isolate "$@"
if ! isolated; then
    skip "the raw link" "it needs network namespaces; run as root"
    exit
fi
compile flow network/flow.c -lfabric
compile_mpi verify mpi/verify.c

PATH=$FI_PROVIDER_PATH:$PATH
export FI_UET_LINKS=raw FI_UET_DSCP=$TRIMMING
MIB=$((1 << 20))
UET_PACKETS='meta l4proto { udp, 253 }'

# expect_no_icmp_errors HOST...
expect_no_icmp_errors() {
    local host
    for host; do
        on "$host" nstat --ignore --noupdate --zeros 'Icmp*Out'{DestUnreachs,ParmProb*} | tee icmp
        awk '/^Icmp/ { seen++; sum += $2 } END { exit seen < 4 || sum > 0 }' icmp || die "$host sent ICMP errors"
    done
}

# conforms ADDRESS [SERVING_ARGUMENT...]
conforms() {
    serve b "$@"
    run_cases "${TESTER[@]}" "$1"
    expect_no_failure
    expect_no_icmp_errors b
}

shared_nic_conforms() {
    start_nicd b
    conforms "$HOST_B" --device /run/b/nicd.sock
    stop_nicd b
    expect_skips '^(crc/|relative/.*(any-job|other-jobs)-region)'
}

conforms_over_ipv6() {
    ip -n a address add fd77::1/64 dev "$LINK" nodad
    ip -n b address add fd77::2/64 dev "$LINK" nodad
    FI_UET_PROTECTION=crc conforms fd77::2
    expect_skips '^wire/dont-fragment'
    ip -n a address delete fd77::1/64 dev "$LINK"
    ip -n b address delete fd77::2/64 dev "$LINK"
}

# with_nics SOURCES_LINK SINKS_LINK COMMAND...: each end has a shared NIC, so both are on port 4793.
with_nics() {
    FI_UET_LINKS=$1 LINK=$SOURCE start_nicd source
    FI_UET_LINKS=$2 LINK=$SINK start_nicd sink
    trap 'stop_nicd source; stop_nicd sink' EXIT
    "${@:3}"
    expect_no_icmp_errors "${HOSTS[@]}"
}

between_nics() {
    rm -f stop address
    FI_UET_DEVICE=/run/sink/nicd.sock start_sink $MIB
    FI_UET_DEVICE=/run/source/nicd.sock from_source mixed $MIB
    stop_sink
}

# count HOST HOOK MATCH
count() {
    on "$1" nft "table inet count { chain $2 { type filter hook $2 priority 0; $3 counter; }; }"
}

# counted HOST HOOK
counted() {
    on "$1" nft list chain inet count "$2" | sed -n 's/.*counter packets \([0-9]*\).*/\1/p'
}

# routed 4|6: a router between the ends, whose neighbours are all cold.
routed() {
    local host end
    chain 9000 9000
    (($1 == 6)) || return 0
    SOURCE=fd78::1 SINK=fd78::2
    on router1 sh -c 'echo 1 >/proc/sys/net/ipv6/conf/all/forwarding'
    for end in 1:source 2:sink; do
        host=${end#*:} end=${end%:*}
        ip -n "$host" address add "fd78::$end/128" dev lo
        ip -n "$host" address add "fe80::1/64" dev "eth$end" nodad
        ip -n router1 address add "fe80::2/64" dev "eth$end" nodad
        ip -n "$host" route add default via fe80::2 dev "eth$end"
        ip -n router1 route add "fd78::$end" via fe80::1 dev "eth$end"
    done
}

protect_with() {
    export FI_UET_PROTECTION=$1
    if [[ $1 == tss ]]; then
        uetctl key new site.key
        export FI_UET_KEY_FILE=$PWD/site.key
    fi
}

# crosses_router 4|6 PROTECTION SOURCES_LINK SINKS_LINK PROTOCOL: that is all that the router sees.
crosses_router() {
    routed "$1"
    protect_with "$2"
    count router1 forward "$UET_PACKETS meta l4proto != $5"
    with_nics "$3" "$4" between_nics
    (($(counted router1 forward) == 0))
    (($(nic_count source drop_crc) + $(nic_count sink drop_crc) == 0))
}

# home_route_is_dead PROTECTION SINKS_LINK ADDRESS: nothing gets from its port 4793 to the other's.
home_route_is_dead() {
    routed 4
    protect_with "$1"
    on router1 nft "table ip dead { chain forward {
        type filter hook forward priority 0; ip saddr $3 udp sport 4793 udp dport 4793 counter drop
    }; }"
    count router1 forward "udp dport != 4793"
    with_nics raw "$2" between_nics
    on router1 nft list table ip dead | expect 'counter packets [1-9]' -
    # A peer on the UDP link answers each NOOP at its source port, as if for a second PDC.
    (($(counted router1 forward) < 20)) || die "the source went on with the wrong PDC"
}

# An embedded NIC has another port than 4793.
embedded_and_shared() {
    routed "$1"
    FI_UET_LINKS=raw LINK=$SINK start_nicd sink
    trap 'stop_nicd sink' EXIT
    FI_UET_DEVICE=/run/sink/nicd.sock start_sink $MIB
    FI_UET_LINKS=$2 from_source mixed $MIB
    stop_sink
}

writes_frames() {
    routed "$1"
    start_sink $MIB
    from_source once $MIB
    count source output "$UET_PACKETS"
    from_source mixed $MIB
    stop_sink
    (($(counted source output) == 0)) || die "with a known neighbour, packets went through the IP layer"
}

follows_changes() {
    add_hosts source sink
    join 1 source sink 9000
    join 2 source sink 9000
    ip -n source route add "$SINK" via 10.79.1.2
    ip -n sink route add default via 10.79.1.1
    start_checked $MIB
    await_traffic eth1
    ip -n source route replace "$SINK" via 10.79.2.2
    await_traffic eth2
    ip -n sink link set eth2 address 02:00:00:00:00:07
    ip -n source neighbour flush dev eth2
    await_traffic eth2
    stop_checked
}

# The router reports packets that are too big, and so does the source to itself.
narrow_hop() {
    chain 9000 1500
    HOSTS=(sink)
    with_nics "$1" "$1" between_nics
}

trims_are_resent() {
    local trims
    between_nics
    trims=$(wc -l <trims)
    echo "$trims packets were trimmed, and $(of_both probes) probes sent"
    ((trims > 100 && $(of_both rx_nacks) >= trims && $(of_both resends) >= trims && $(of_both timeouts) == 0))
    # On an open PDC a timeout sends a probe. A few may follow a NIC that was descheduled.
    (($(of_both probes) < trims / 20))
}

# of_both COUNTER
of_both() {
    echo $(($(nic_count source "$1") + $(nic_count sink "$1")))
}

# through_switch LINK
through_switch() {
    local host end=1
    add_hosts source sink
    "$TARGET/debug/uet-trimming-switch" source0 sink0 >trims &
    local switch=$!
    for host in source sink; do
        await 10 ip link set ${host}0 netns $host 2>/dev/null
        ip -n $host address add 10.79.1.$((end++))/24 dev ${host}0
        ip -n $host link set ${host}0 txqueuelen 10000 up
    done
    SOURCE=10.79.1.1 SINK=10.79.1.2 with_nics "$1" "$1" trims_are_resent
    kill $switch
}

refusals() {
    local without=(within 10 setpriv --bounding-set -net_raw --inh-caps -net_raw)
    must_fail "${without[@]}" uet-nicd --socket /run/refused.sock 2>errors
    expect 'needs CAP_NET_RAW.*AmbientCapabilities' errors
    FI_LOG_LEVEL=warn must_fail "${without[@]}" "$PROGRAMS/flow" sink 1 2>errors
    expect 'needs CAP_NET_RAW' errors
    must_fail within 10 uet-nicd --socket /run/refused.sock --iface "$LINK" --rails 127.0.0.1 2>errors
    expect 'the raw link has no rails' errors
    must_fail within 10 uet-nicd --socket /run/refused.sock --links shm,raw 2>errors
    expect 'go with no other link' errors
}

survives_setuid() {
    routed 4
    chmod 777 .
    UET_TEST_USER=65534 start_sink $MIB
    expect '^CapEff:\s0+$' "/proc/$SINK_PID/status"
    UET_TEST_USER=65534 from_source mixed $MIB
    stop_sink
}

# mpi_job LINK_OF_B: the ring sees a packet before any hook of its host, so the sender drops it.
mpi_job() {
    local host
    for host in a b; do
        on $host nft "table netdev loss { chain output {
            type filter hook egress device $LINK priority 0
            $UET_PACKETS numgen random mod 100 < 5 counter drop
        }; }"
    done
    trap 'set_loss 0' EXIT
    keep_counters
    # shellcheck disable=SC2016 # Each rank's shell expands it.
    system_openmpi 3 --host a:2,b:1 --mca plm_rsh_agent "$ROOT/test/mpi/remote-shell.sh" \
        sh -c '[ "$(hostname)" = a ] || export FI_UET_LINKS=$1; exec "$0"' "$PROGRAMS/verify" "$1" | tee output
    expect '^verified [1-9][0-9]* bytes' output
    expect_traffic 3 "$(awk '/^verified/ { print $2 }' output)"
    (($(counter shm_rx_bytes) == 0 && $(counter resends) > 20))
    for host in a b; do
        on $host nft list table netdev loss | expect 'counter packets [1-9]' -
    done
}

check "the shared NIC has no departure" shared_nic_conforms
check "nor has the embedded NIC, over IPv6 with a CRC" conforms_over_ipv6
check "over IP, and answered so" crosses_router 4 crc raw-ip raw 253
check "over IP, IPv6 and TSS" crosses_router 6 tss raw-ip raw-ip 253
check "over UDP, and answered so" crosses_router 4 none raw raw-ip udp
check "to a UDP peer on port 4793, over IPv6" crosses_router 6 crc raw udp udp
check "from a UDP peer on port 4793" crosses_router 4 crc udp raw udp
check "a PDC opens though its first route is dead" home_route_is_dead none raw "$SOURCE"
check "the same with TSS" home_route_is_dead tss raw "$SOURCE"
check "the same to a UDP peer" home_route_is_dead none udp "$SOURCE"
check "a UDP peer's first route back is dead" home_route_is_dead none udp "$SINK"
check "that too with TSS" home_route_is_dead tss udp "$SINK"
check "from a UDP peer on another port" embedded_and_shared 6 udp
check "from a raw peer on another port" embedded_and_shared 4 raw
check "frames bypass IPv4" writes_frames 4
check "frames bypass IPv6" writes_frames 6
check "a route and a neighbour change" follows_changes
check "a narrow hop, over UDP" narrow_hop raw
check "a narrow hop, over IP" narrow_hop raw-ip
check "no capability, rails, and a second link" refusals
if has_other_users; then
    check "after setuid" survives_setuid
else
    skip "after setuid" "it needs root"
fi
if [[ -w /dev/net/tun ]]; then
    check "a switch that trims, over UDP" through_switch raw
    check "a switch that trims, over IP" through_switch raw-ip
else
    [[ ${CI:-} != true ]] || die "CI=true requires /dev/net/tun"
    skip "a switch that trims" "it needs /dev/net/tun"
fi
check "MPI on two hosts, with loss" mpi_job raw
check "MPI between a raw and a UDP host, with loss" mpi_job udp

# The embedded NICs of a test share a host, so only two shared NICs exchange frames.
unset FI_UET_LINKS FI_UET_DSCP
export FI_UET_IFACE=lo UET_TEST_VARIANTS=${UET_TEST_VARIANTS:-1}
# The model of access rights takes long, and no link has a part in it.
OPTIONS=(--skip memory::model --test-threads $((3 * $(nproc))))
UET_TEST_LINKS=raw check_cargo -p uet-api-tests --test api -- "${OPTIONS[@]}"
export UET_TEST_SHARED_NICS=2
for links in raw raw:udp; do
    for group in transfers:: memory::; do
        UET_TEST_LINKS=$links check_cargo -p uet-api-tests --test api -- "${OPTIONS[@]}" $group
    done
done
