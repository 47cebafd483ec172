#!/usr/bin/env bash
# uetctl conform against the software NIC, and against a test device with planted faults.
# The vfio suite runs it against the PCI device.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../conform/lib.sh
source "$ROOT/test/conform/lib.sh"

need_apt jq libxml2-utils
isolated || [[ -x $TARGET/debug/uet-faulty-nic ]] || build_test_tools
isolate "$@"
if ! isolated; then
    skip "uetctl conform" "it needs network namespaces; run as root"
    exit
fi

PATH=$FI_PROVIDER_PATH:$PATH
export FI_UET_DSCP=$TRIMMING
TEST_DEVICE=10.78.0.2
FAULT_FILE=/run/fault

# The fault, the case that must catch it, and how that must report it.
FAULTS=(
    "job-unchecked relative/unknown-job return_code: expected BAD_JOB_ID, got OK"
    "regions-job-unchecked absolute/other-jobs-region return_code: expected an error, got OK"
    "short-key absolute/wrong-key return_code: expected BAD_MKEY, got OK"
    "right-unchecked relative/write-right return_code: expected OP_VIOLATION, got OK"
    "range-clamped relative/past-end return_code: expected BAD_ADDR, got OK"
    "ie-ignored write/initiator-error byte 0 of the region"
    "tag-top-bit-wrong tag/all-bits-count completions: expected one, got none"
    "atomics-as-libfabric atomic/arithmetic byte 0 of the region: expected 0x02, got 0x78"
    "operands-little-endian atomic/byte-order byte 0 of the region"
    "duplicate-runs-twice duplicate/runs-once byte 0 of the region: expected 0x51, got 0x52"
    "error-forgotten duplicate/error-replayed return_code: expected BAD_MKEY, got OK"
    "rod-unordered order/rod-writes byte 0 of the region"
    "clear-ignored ack/cleared-by-command cack_psn"
    "cack-exclusive ack/cumulative cack_psn"
    "wrong-sack-base ack/sack sack_bitmap"
    "sack-bits-reversed ack/sack sack_bitmap"
    "mark-not-echoed ecn/echoed m: expected true, got false"
    "one-nack-code nack/wrong-spdcid nack_code: expected PDC_HDR_MISMATCH, got INV_DPDCID"
    "last-hop-unknown trim/last-hop nack_code: expected TRIMMED_LASTHOP, got TRIMMED"
    "crc-unchecked crc/covers-payload an ACK came: expected false, got true"
    "crc-little-endian crc/trailer byte . of the CRC trailer"
    "read-offset-zero read/several-packets message_offset"
    "no-retx recovery/lost-packet retx: expected true, got false"
    "window-ignored recovery/window highest psn - CACK: expected Some.128., got Some.129."
    "not-ecn-capable initiator/ecn-capable ECN bits"
)

# refuses PATTERN ARGUMENT...
refuses() {
    must_fail within 10 uetctl conform "${@:2}" 2>errors
    expect "$1" errors
}

udp_link() {
    serve b "$HOST_B"
    run_cases "${TESTER[@]}" b --junit results.xml
    expect_socket_departures
    expect_skips '^(crc/|wire/over-ip)'
    expect "plays $(jq --slurp first.cases results) scripted" "$ROOT/docs/protocol-tester.md"
    [[ $(xmllint --xpath 'count(//testcase[failure])' results.xml) == "$(cases_that failed | wc -l)" ]]
    [[ $(xmllint --xpath 'count(//testcase[skipped])' results.xml) == "$(cases_that skipped | wc -l)" ]]
    diff <(cases_that failed | sed 's|/|-|; s/$/.pcap/' | sort) <(cd conform-captures && printf '%s\n' * | sort)
}

ipv6_with_crc() {
    ip -n a address add fd77::1/64 dev "$LINK" nodad
    ip -n b address add fd77::2/64 dev "$LINK" nodad
    set_mtu 1500
    FI_UET_PROTECTION=crc serve b fd77::2
    run_cases "${TESTER[@]}" fd77::2
    expect '"payload":1024,"has_crc":true' results
    expect_socket_departures
    expect_skips '^wire/(dont-fragment|over-ip)'
}

shared_nic_unprivileged() {
    unset FI_UET_DSCP
    start_nicd b
    serve b "$HOST_B:5000" --device /run/b/nicd.sock --profiles ai-base,ai-full
    run_cases setpriv --bounding-set -net_raw --inh-caps -net_raw uetctl conform --timeout 1 b:5000
    stop_nicd b
    expect_socket_departures
    expect_skips '^(crc/|trim/|wire/(checksum|dont|over)|relative/.*(any-job|other-jobs)-region)'
    expect '"wire/over-ip".*CAP_NET_RAW' results
    expect '"trim/nack".*FI_UET_DSCP' results
    expect '"rudi/write".*does not claim HPC' results
}

report_for_people() {
    serve a
    [[ $(ss -Hlntu | awk '{ print $5 }' | cut -d: -f1 | sort -u) == 127.0.0.1 ]] || die "it listens elsewhere too"
    "${TESTER[@]}" localhost --filter pdc/syn --filter other-jobs-region | tee report
    expect '^ +2/6 +passed +pdc/syns-share-it$' report
    expect '^ +it is refused with BAD_MKEY' report
    expect '^all +2 +0 +4 +0$' report
    refuses 'cannot write absent/results.xml' localhost --junit absent/results.xml
    refuses 'cannot listen at TCP 127.0.0.1:4794.*in use' --serve
    refuses 'UDP port 4793.*in use' --serve 127.0.0.1:5000
    refuses 'no case has "akc" in its name; the groups are absolute, ack' localhost --filter akc
    refuses 'go with --serve' localhost --device shared
}

bad_connections() {
    refuses "nothing answers at TCP $HOST_B:4794.*conform --serve" b
    serve a
    exec 3<>/dev/tcp/127.0.0.1/4794
    echo '{"Reset":{"tester":"127.0.0.1:9","name":{"pid":1,"index":1}}}' >&3
    echo '{"Receive":[{"start":0,"end":90113},{"endpoint":"Relative","ignore":0,"is_directed":false}]}' >&3
    echo 'GET / HTTP/1.0' >&3
    within 10 cat <&3 >answers
    expect 'Err.*outside the buffer' answers
    "${TESTER[@]}" localhost --filter pdc/syn-opens
    expect 'dropped the tester.*no .uetctl conform' server.log
    kill -STOP "$SERVER"
    refuses 'one tester at a time.*nothing came' localhost --timeout 0.1
}

start_test_device() {
    : >$FAULT_FILE
    "$TARGET/debug/uet-faulty-nic" outer inner $FAULT_FILE &
    await 10 ip link set inner netns b 2>/dev/null
    ip -n a address add 10.78.0.1/24 dev outer
    ip -n b address add $TEST_DEVICE/24 dev inner
    ip -n a link set outer mtu 4500 up
    ip -n b link set inner mtu 4500 up
    FI_UET_LINKS=raw FI_UET_PROTECTION=crc SERVER_LOG=/run/server.log start_server b $TEST_DEVICE
}

without_fault() {
    run_cases "${TESTER[@]}" $TEST_DEVICE
    expect_no_failure
    expect_skips '^$'
}

# catches FAULT CASE REPORT...
catches() {
    echo "$1" >$FAULT_FILE
    must_fail "${TESTER[@]}" $TEST_DEVICE --filter "$2" >report
    grep -A3 "FAILED *$2\$" report | tee failure
    expect "^ +${*:3}" failure
    # A trimmed packet counts as a bad frame.
    uetctl decode "$(sed -n 's/^ *capture: //p' failure)" >packets || expect 'BAD: the packet ends inside' packets
    expect " $TEST_DEVICE:[0-9]+ > " packets
}

silent_device() {
    echo silent >$FAULT_FILE
    refuses "the device at $TEST_DEVICE:4793 did not answer" $TEST_DEVICE --timeout 0.5
}

falls_silent() {
    : >$FAULT_FILE
    must_fail "${TESTER[@]}" $TEST_DEVICE --junit results.xml >report 2>errors &
    await 10 grep -qs passed report
    echo silent >$FAULT_FILE
    wait $!
    expect 'stopped after .*did not answer' errors
    xmllint --xpath '//testcase/error/@message' results.xml
}

check "the UDP link fails only the listed cases" udp_link
check "the shared NIC, and a tester without CAP_NET_RAW" shared_nic_unprivileged
check "IPv6, with a CRC and a small MTU" ipv6_with_crc
check "the report, and wrong arguments" report_for_people
check "an absent, a stopped and a foreign other side" bad_connections

if [[ ! -w /dev/net/tun ]]; then
    [[ ${CI:-} != true ]] || die "CI=true requires /dev/net/tun"
    skip "the test device" "it needs /dev/net/tun"
    exit
fi
start_test_device
check "the test device passes every case while it has no fault" without_fault
for row in "${FAULTS[@]}"; do
    read -ra words <<<"$row"
    check "${words[1]} catches ${words[0]}" catches "${words[@]}"
done
check "a silent device" silent_device
check "a device that falls silent" falls_silent
