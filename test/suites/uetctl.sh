#!/usr/bin/env bash
# uetctl on the embedded NIC and on a running process, and captures by FI_UET_PCAP and by tcpdump.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

need_apt libfabric-bin tcpdump jq
isolate "$@"

PATH=$TARGET/release:$PATH
export FI_UET_IFACE=lo
compile uetctl-server vfio/server.c -lfabric

# holds FILE FILTER: the jq filter is true of the array of the file's JSON lines.
holds() {
    jq --slurp --exit-status "$2" "$1" || die "not true of $1: $2"
}

# refuses PATTERN ARGUMENT...
refuses() {
    must_fail within 20 uetctl "${@:2}" 2>errors
    expect "$1" errors
}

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

fi_pair() {
    local command=(fi_pingpong -p uet -e rdm -c -I 5 -S 100000)
    within 60 "${command[@]}" &
    await 10 listening a 47592
    within 60 "${command[@]}" 127.0.0.1
    wait $!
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

saw_all() {
    uetctl decode --json kernel.pcap | jq -c "$1" | sort -u | cmp - sent
}

check "selftest" selftest
check "info" info
check "regs" regs
check "stats of a running process" stats
check "FI_UET_PCAP leaves other files alone" keeps_other_files
check_hosts "FI_UET_PCAP, IPv4" capture 127.0.0.1
check_hosts "FI_UET_PCAP, IPv6" capture ::1
if [[ $(awk '{ print $3 }' /proc/self/uid_map) == 1 ]]; then
    skip "decoding tcpdump's captures" "tcpdump does not run in a user namespace"
else
    check_hosts "decoding tcpdump's Ethernet capture" tcpdump_agrees lo
    check_hosts "decoding tcpdump's cooked capture" tcpdump_agrees any
fi
