#!/usr/bin/env bash
# uetctl on the embedded NIC and on a running process, and captures by FI_UET_PCAP and by tcpdump.
# The mpi suite has the jobs under `uetctl run`.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../lib/uetctl.sh
source "$ROOT/test/lib/uetctl.sh"

need_apt libfabric-bin tcpdump jq python3-prometheus-client
isolate "$@"

PATH=$TARGET/release:$PATH
export FI_UET_IFACE=lo
compile uetctl-server vfio/server.c -lfabric

selftest() {
    within 60 uetctl selftest --json | tee stages
    holds stages 'all(.ok) and (map(.stage) | first == "identity" and index("refused access") != null)'
    FI_UET_IFACE=::1 within 60 uetctl selftest
    refuses 'no device is called eth0.*embedded' selftest --device eth0
    refuses 'no interface is called absent.*lo \(127.0.0.1\)' selftest --iface absent
}

info() {
    within 20 uetctl info --json | tee report
    holds report 'first | .provider.found and .device.address == "127.0.0.1" and .device.max_endpoints > 0'
    holds report 'first | .device.capabilities | index("SEGMENTATION_OFFLOAD") != null'
    FI_PROVIDER_PATH=$PWD refuses "export FI_PROVIDER_PATH=$(realpath "$TARGET/release")\$" info
    FI_UET_TIMEOUT=soon refuses 'FI_UET_TIMEOUT=soon is not valid' info
    FI_PROVIDER=tcp refuses 'FI_PROVIDER is tcp' info
}

# link_warnings: prints those about the hosts' link, without those about this machine's limits.
link_warnings() {
    within 20 uetctl info --iface "$LINK" | sed '1,/^warnings$/d; /net.core/d; /none/d'
}

info_warns() {
    trap 'set_mtu 9000; ethtool -K "$LINK" gro off tx-udp-segmentation on' EXIT
    ethtool -K "$LINK" gro on
    link_warnings >warnings
    diff /dev/null warnings
    set_mtu 1500
    ethtool -K "$LINK" tx-udp-segmentation off
    link_warnings >warnings
    expect 'an MTU of 1500 limits each packet to 1024 bytes' warnings
    expect "ethtool -K $LINK tx-udp-segmentation on" warnings
}

# The default route is on eth1, which the preloaded library makes slow.
info_warns_of_a_faster_link() {
    compile uetctl-slow-eth1.so network/slow_eth1.c -shared -fPIC
    ip link add eth1 type veth peer eth1 netns b
    trap 'ip link delete eth1' EXIT
    ip address add 10.77.1.1/24 dev eth1
    ip -n b link set eth1 up
    ip link set eth1 addrgenmode none up
    ip route add default via 10.77.1.2
    unset FI_UET_IFACE
    export LD_PRELOAD=$PROGRAMS/uetctl-slow-eth1.so
    FI_UET_RAILS=off within 20 uetctl info >report
    expect "eth1 \(1000 Mb/s\) is used though $LINK has 10000 Mb/s.*FI_UET_IFACE=$LINK" report
    # As a rail, the faster link is not passed over.
    within 20 uetctl info >report
    must_fail grep 'is used though' report
}

run_is_the_command() {
    local status=0
    within 20 uetctl run -- sh -c 'exit 42' || status=$?
    ((status == 42))
    # shellcheck disable=SC2016 # It is an argument that must stay text.
    echo input | within 20 uetctl run sh -c 'cat; printf "%s\n" "$@"' sh --json --print '$HOME; *' >output
    # shellcheck disable=SC2016
    printf '%s\n' input --json --print '$HOME; *' | diff - output

    uetctl run -- sh -c 'echo $$ >pid; exec sleep 20' &
    await 10 test -s pid
    (($(<pid) == $!))
    kill -USR1 $!
    wait $! || status=$?
    [[ $(kill -l $status) == USR1 ]]

    within 20 uetctl run -- absent-program 2>errors || status=$?
    ((status == 127))
    expect 'cannot run absent-program: No such file' errors
    within 20 uetctl run -- ./pid 2>errors || status=$?
    ((status == 126))
    expect 'cannot run ./pid: Permission denied' errors
    refuses 'COMMAND' run
}

run_finds_the_library() {
    local built=$TARGET/release/libuet_fi.so folder
    unset FI_PROVIDER FI_PROVIDER_PATH
    within 20 uetctl run -- fi_info >offers
    [[ $(grep '^provider' offers | sort -u) == 'provider: uet' ]]

    install -D -t prefix/bin "$TARGET/release/uetctl"
    PATH=$PWD/prefix/bin:$PATH refuses 'cannot find the provider library.*set FI_PROVIDER_PATH' run -- true
    for folder in lib lib64 "lib/$(gcc -dumpmachine)"; do
        mkdir -p "prefix/$folder/libfabric"
        ln -s "$built" "prefix/$folder/libfabric/libuet-fi.so"
        FI_PROVIDER_PATH=/others prefix/bin/uetctl run -- printenv FI_PROVIDER_PATH >path
        [[ $(<path) == "$(pwd -P)/prefix/$folder/libfabric:/others" ]]
        within 20 prefix/bin/uetctl run -- fi_info
        rm -r "prefix/$folder"
    done

    # The user's own copy comes first, and is found by ranks in another working directory.
    mkdir own
    ln -s "$built" own
    [[ $(FI_PROVIDER_PATH=/others:own uetctl run -- printenv FI_PROVIDER_PATH) == "$(pwd -P)/own:/others" ]]

    mv prefix/bin a:b
    ln -s "$built" a:b
    must_fail a:b/uetctl run -- true 2>errors
    expect 'has a colon in its path' errors
    rm a:b/uetctl
}

run_prints_for_a_shell() {
    # shellcheck disable=SC2016 # It must stay text.
    local folder=$PWD/$'it\'s "$(touch ran)" `touch ran`; \\ *\n!'
    mkdir "$folder"
    ln -s "$TARGET/release/libuet_fi.so" "$folder"
    env -i FI_PROVIDER_PATH="$folder" "$TARGET/release/uetctl" run --print -- touch ran >script
    env -i FI_PROVIDER_PATH="$folder" "$TARGET/release/uetctl" run -- env -0 | sort -z >direct
    env -i sh -c '. ./script; exec env -0 -u PWD -u SHLVL -u _' | sort -z | cmp - direct
    [[ ! -e ran ]]
    uetctl --json run --print >settings
    holds settings 'first | .FI_PROVIDER == "uet" and .NCCL_NET == "Libfabric" and .CCL_ATL_TRANSPORT == "ofi"'
    holds settings 'first | .SHMEM_OFI_PROVIDER == "uet" and .NA_OFI_SKIP_DOMAIN_OPS == "1"'
    uetctl run -- uetctl --json run --print 2>errors | cmp - settings
    [[ ! -s errors ]]
}

run_reports_conflicts() {
    FI_PROVIDER=verbs OMPI_MCA_pml=ucx OFI_NCCL_PROTOCOL=RDMA \
        uetctl run -- printenv FI_PROVIDER OMPI_MCA_pml OFI_NCCL_PROTOCOL >values 2>errors
    [[ $(xargs <values) == 'uet cm RDMA' && $(wc -l <errors) == 2 ]]
    expect 'replacing FI_PROVIDER="verbs" with "uet"' errors
    expect 'replacing OMPI_MCA_pml="ucx" with "cm"' errors

    uetctl run -- true --mca btl self,tcp -genv I_MPI_FABRICS shm -x FI_PROVIDER=tcp 2>errors
    expect 'sets OMPI_MCA_btl to "self,tcp".*may bypass uet' errors
    expect 'sets I_MPI_FABRICS to "shm"' errors
    expect 'sets FI_PROVIDER to "tcp"' errors
    uetctl run -- true --mca pml ob1 --mca mtl ofi --mca btl_ofi_mode 2 -x FI_PROVIDER -x A=b --mca 2>errors
    [[ ! -s errors ]]
}

regs() {
    uetctl regs | tee dump
    expect '^0x000 +IDENTITY +0x31544555 +UET1' dump
    expect 'STATUS .* LINK_UP' dump
    uetctl regs --json scratch 0x1234 >written
    holds written '. == [{name: "SCRATCH", offset: 16, value: 4660, fields: ["4660"]}]'
    refuses 'only the device writes STATUS' regs STATUS 1
    refuses 'the registers are IDENTITY' regs BOGUS
}

counted_malformed() {
    uetctl stats --json --pid "$1" | jq --exit-status ".drop_malformed == $2"
}

stats() {
    "$PROGRAMS/uetctl-server" 127.0.0.1 47931 &
    local server=$! watcher
    await 10 counted_malformed $server 0
    within 20 uetctl stats --json --pid $server --watch 0.05 >watched &
    watcher=$!
    await 10 test -s watched
    await 10 sends_garbage_until_seen
    uetctl stats >everything
    expect "^process $server " everything
    uetctl regs --pid $server STATUS >status
    expect READY status
    kill $server
    wait $watcher
    holds watched 'first.drop_malformed == 0 and any(.per_second.drop_malformed > 0)'
    refuses "process $$ has no UET device open" stats --pid $$
}

# metrics ARGUMENT...: prints each sample as Prometheus's own client library reads it.
metrics() {
    within 20 uetctl stats --prometheus "$@" >exposition
    /usr/bin/python3 -c '
import json, sys
from prometheus_client.parser import text_string_to_metric_families as parse
for family in parse(sys.stdin.read()):
    for sample in family.samples:
        print(json.dumps({"type": family.type, "help": family.documentation} | sample._asdict()))
' <exposition
    # The library accepts a second heading for a metric, but the node exporter does not.
    [[ -z $(grep '^# TYPE' exposition | sort | uniq -d) ]]
}

prometheus() {
    local name=$'a"b\\c\nd}' odd plain
    metrics >samples
    ! isolated || [[ ! -s samples ]]
    ln -s "$PROGRAMS/uetctl-server" "$name"
    "./$name" 127.0.0.1 47932 &
    odd=$!
    "$PROGRAMS/uetctl-server" 127.0.0.1 47933 &
    plain=$!
    await 10 counted_malformed $odd 0
    await 10 counted_malformed $plain 0
    await 10 udp_bound 47932
    printf '\xff\xff' >/dev/udp/127.0.0.1/47932
    await 10 counted_malformed $odd 1
    uetctl stats --json --pid $odd >counts
    metrics | jq -c "select(.labels.pid == (\"$odd\", \"$plain\"))" >samples
    kill $odd $plain
    holds samples "length == 2 * $(jq 'del(.pid, .device) | length' counts) and all(.help != \"\")"
    holds samples 'map(select(.name == "uet_drop_malformed_total") | [.type, .labels.command, .value]) | sort ==
        [["counter", "a\"b\\c\nd}", 1], ["counter", "uetctl-server", 0]]'
    holds samples 'map(select(.type != "counter") | [.type, .name]) | unique == (
        ["pdcs_open", "rails_up", "shm_channels", "unexpected_bytes", "window_bytes"] | map(["gauge", "uet_" + .]))'
    # The library adds a suffix that is missing.
    expect '^uet_rx_bytes_total\{' exposition
    refuses 'cannot be used with' stats --prometheus --watch
    refuses 'cannot be used with' --json stats --prometheus
}

udp_bound() {
    [[ $(ss -Hlun "sport = :$1") ]]
}

prometheus_of_daemon() {
    FI_PROVIDER_PATH=$TARGET/release start_nicd a
    metrics --device /run/a/nicd.sock >samples
    stop_nicd a
    holds samples 'length > 20 and all(.labels == {device: "/run/a/nicd.sock"})'
}

sends_garbage_until_seen() {
    printf '\xff\xff' >/dev/udp/127.0.0.1/47931
    grep -q '"drop_malformed":[1-9]' watched
}

# Two ranks share one file, which has as many frames as their NICs counted packets.
capture() {
    keep_counters
    FI_UET_IFACE=$1 FI_UET_PCAP=$PWD/ranks.pcap FI_UET_JOB_ID=4242 fi_pair
    expect_link shm
    uetctl decode --json ranks.pcap >packets
    holds packets "map(select(.direction == \"out\")) | length >= $(counter tx_packets)"
    holds packets "map(select(.direction == \"in\")) | length >= $(counter rx_packets)"
    holds packets 'length > 100 and length == (map(.frame) | unique | length)'
    holds packets 'map(.job // empty) | unique == [4242]'
    tcpdump -nvr - <ranks.pcap >seen
    (($(grep -c 'UDP, length' seen) == $(wc -l <packets))) || die "tcpdump reads another number of packets"
    must_fail grep -E 'bad cksum|truncated' seen
}

keeps_other_files() {
    echo precious >notes
    FI_UET_PCAP=notes refuses 'FI_UET_PCAP=notes: it is not a capture' selftest
    expect '^precious$' notes
}

# The kernel shows tcpdump whole bursts, in which decode must find the packets that the NIC sent.
tcpdump_agrees() {
    tcpdump -Z root -B 16384 --immediate-mode -U -i "$1" -w - udp >kernel.pcap 2>tcpdump.log &
    await 10 grep -q listening tcpdump.log
    FI_UET_LINKS=udp FI_UET_PCAP=nic.pcap uetctl selftest
    local fields='select(.job and .ses_flags) | [.psn, .opcode, .position, .bytes]'
    uetctl decode --json nic.pcap | jq -c "$fields" | sort -u >sent
    expect TSEND\|TAGGED_SEND sent
    await 10 saw_all "$fields"
    kill $!
}

# at_b RULE: what host b's firewall does to UDP.
at_b() {
    on b nft flush ruleset
    on b nft "table inet ping { chain input { type filter hook input priority 0; meta l4proto udp $1; }; }"
}

ping_names_faults() {
    pings b "$HEALTHY"
    within 60 uetctl ping --timeout 20 --duration 0.05 "$HOST_B:4793/0/0" | tee shown
    expect '^routes +16 of 16' shown
    FI_UET_PROTECTION=crc pings b '.problems | first | contains("FI_UET_PROTECTION=none")'
    pings b:4794 '.problems | first | contains("is closed")'
    at_b 'ip ecn != not-ect drop'
    pings b '.ecn == "dropped" and (.problems | first | contains("ECN"))'
    at_b 'ip ecn set not-ect'
    pings b '.ecn == "cleared" and .problems == []'
    at_b 'ip length > 1400 drop'
    pings b '.mtu == 1400 and .payload == 1024 and .bits_per_second > 0 and (.problems | first | contains("MTU"))'
    at_b 'udp sport != 50000-50003 drop'
    FI_UET_PORTS=50000-50003 pings b '.problems == [] and .routes == 4'
    at_b 'reject with icmpx admin-prohibited'
    pings b '.problems | first | contains("a firewall rejects")'
    at_b drop
    refuses 'no answer from .* a firewall drops UDP' ping --timeout 0.2 b
    on b nft flush ruleset
    on b nft 'table inet ping { set first { type inet_service; flags dynamic; size 1; }; chain input {
        type filter hook input priority 0; meta l4proto udp add @first { udp sport } accept; meta l4proto udp drop; }; }'
    within 60 uetctl ping --json --duration 0.05 b >report || true
    holds report 'first | .working_routes == 1 and (.problems | first | contains("only the first flow"))'
}

ping_over_ipv6_with_crc() {
    ip -n a address add fd77::1/64 dev "$LINK" nodad
    ip -n b address add fd77::2/64 dev "$LINK" nodad
    (
        export FI_UET_PROTECTION=crc
        with_ping_server fd77::2 pings fd77::2 "$HEALTHY"
    )
    ip -n a address delete fd77::1/64 dev "$LINK"
    ip -n b address delete fd77::2/64 dev "$LINK"
}

ping_link_local() {
    ip -n a address add fe80::1/64 dev "$LINK" nodad
    ip -n b address add fe80::2/64 dev "$LINK" nodad
    (with_ping_server "fe80::2%$LINK" pings "fe80::2%$LINK" "$HEALTHY")
    ip -n a address delete fe80::1/64 dev "$LINK"
    ip -n b address delete fe80::2/64 dev "$LINK"
}

ping_daemon() {
    unset FI_UET_IFACE
    FI_PROVIDER_PATH=$TARGET/release start_nicd b
    pings b "$HEALTHY"
    uetctl stats --json --device /run/b/nicd.sock >counts
    stop_nicd b
    holds counts 'first | .rx_bytes > 8192 and .drop_malformed == 0 and .refusals == 0'
}

check "selftest" selftest
check "info" info
check_hosts "info warns of a small MTU and of offloads that are off" info_warns
check_hosts "info warns of a faster link that is passed over" info_warns_of_a_faster_link
check "run: the command's status, signals, input and arguments are its own" run_is_the_command
check "run: finds the library in a checkout and in an installation" run_finds_the_library
check "run --print" run_prints_for_a_shell
check "run: conflicting settings are reported" run_reports_conflicts
check "regs" regs
check "stats of a running process" stats
check "stats --prometheus of two processes" prometheus
check_hosts "stats --prometheus of a shared NIC" prometheus_of_daemon
check_hosts "ping names what is wrong with a path" with_ping_server "$LINK" ping_names_faults
check_hosts "ping over IPv6, with the CRC" ping_over_ipv6_with_crc
check_hosts "ping to a link-local address" ping_link_local
check_hosts "ping against a shared NIC" ping_daemon
check "FI_UET_PCAP leaves other files alone" keeps_other_files
check_hosts "FI_UET_PCAP, IPv4" capture 127.0.0.1
check_hosts "FI_UET_PCAP, IPv6" capture ::1
if [[ $(awk '{ print $3 }' /proc/self/uid_map) == 1 ]]; then
    skip "decoding tcpdump's captures" "tcpdump does not run in a user namespace"
else
    check_hosts "decoding tcpdump's Ethernet capture" tcpdump_agrees lo
    check_hosts "decoding tcpdump's cooked capture" tcpdump_agrees any
fi
