#!/usr/bin/env bash
# The provider and uetctl drive the software NIC as a PCI device, from a QEMU guest with an IOMMU.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../vfio/rig.sh
source "$ROOT/test/vfio/rig.sh"
# shellcheck source=../conform/lib.sh
source "$ROOT/test/conform/lib.sh"

if ! need_vm; then
    skip "VFIO" "the guest is made from Debian's packages for x86-64"
    exit
fi
need_apt jq
isolated || build_test_tools
isolate "$@"
if ! isolated; then
    skip "VFIO" "it needs network namespaces; run as root"
    exit
fi

NICS=(04 "05=stuck-reset" "06=deaf-registers" "07=lost-admin-doorbell" "08=wrong-dma" "09=lost-doorbell"
    "0a=missing-interrupt" "0b=all-ones" "0c=foreign-identity" "0d=future-abi")
CONSOLE=$LOGS/$SUITE/console
export FI_UET_IFACE=$LINK

compile vfio-client vfio/client.c -lfabric
compile vfio-server vfio/server.c -lfabric

with_iommu() {
    guest_root
    guest_add "$TARGET/release/uetctl" /bin/uetctl
    guest_add "$PROGRAMS/vfio-client" /bin/client
    guest_add "$(command -v fi_info)" /bin/fi_info
    guest_add "$FI_PROVIDER_PATH/libuet_fi.so" /providers/libuet-fi.so
    keep_counters
    on b "$PROGRAMS/vfio-server" "$HOST_B" 4793 &
    local server=$!
    boot "$ROOT/test/vfio/guest.sh" intel_iommu=on "${NICS[@]}"
    cp console "$CONSOLE"
    cp nics "$CONSOLE.nics"
    step_says exchange 0 passed
    wait $server
    expect_traffic 1 $((8 << 20))
}

without_iommu() {
    guest_root
    guest_add "$TARGET/release/uetctl" /bin/uetctl
    echo 'step selftest uetctl selftest --device 0000:00:04.0' >script
    boot script intel_iommu=off 04
    CONSOLE=console step_says selftest 1 'no IOMMU.*intel_iommu=on'
}

# The guest's only other card is for the tester's TCP connections, and reaches nothing itself.
conforms() {
    export FI_UET_DSCP=$TRIMMING
    GUEST_DEVICES=(-netdev "user,id=control,restrict=on,hostfwd=tcp:$HOST_A:4794-:4794,hostfwd=tcp:$HOST_A:4795-:4795"
        -device "virtio-net-pci,netdev=control,addr=2,romfile=")
    guest_root
    guest_add "$TARGET/release/uetctl" /bin/uetctl
    boot "$ROOT/test/conform/guest.sh" intel_iommu=on 04 &
    local guest=$!
    await 100 grep -qs 'serving the device' console
    run_cases on b "$TARGET/release/uetctl" conform "$HOST_A" --timeout 3
    : >"/dev/tcp/$HOST_A/4795"
    wait $guest
    expect_socket_departures
    expect_skips '^(crc/|wire/over-ip)'
}

# step_says STEP STATUS PATTERN...
step_says() {
    local pattern
    sed -n "s/^\[$1\] //p" "$CONSOLE" | tee step
    for pattern in "^status $2\$" "${@:3}"; do
        expect "$pattern" step
    done
}

unmapped_dma() {
    step_says selftest 0 '^ok +unmapped DMA'
    expect 'slot 04: the IOMMU refuses' "$CONSOLE.nics"
}

# fails_at SLOT STAGE PATTERN
fails_at() {
    step_says "fault $1" 1 "^FAIL +$2: .*$3"
}

rm -f "$CONSOLE"
check "the guest runs, and its peer sees the right bytes" with_iommu
check "selftest passes" step_says selftest 0 '^ok +refused access'
check "selftest passes for an ordinary user" step_says unprivileged 0
check "DMA to an unmapped IOVA is refused" unmapped_dma
for name in messages "RMA from the guest" "RMA to the guest" "free and reallocate" refresh contexts fork setuid; do
    check "$name" step_says exchange 0 "^passed: $name"
done
check "uetctl info" step_says info 0 '0000:00:04.0.*ready' "$HOST_A"
check "uetctl regs" step_says regs 0 'SCRATCH_ECHO +0x00001234'
check "uetctl stats of another process" step_says borrowed 0 'rx_packets +[1-9]'

check "a stuck reset" fails_at 05 reset 'RESET_DONE: expected 0x00000001, got 0x00000000'
check "deaf registers" fails_at 06 "register access" 'SCRATCH_ECHO: expected 0x00000001, got 0x00000000'
check "a lost admin doorbell" fails_at 07 "admin queue" 'ADMIN_DONE: expected 0x00000001, got 0x00000000'
check "wrong DMA" fails_at 08 "DMA from host" 'byte 0 .*expected 0x.., got 0x..'
check "a lost doorbell" fails_at 09 doorbell 'RingHeader.fetched.*expected 1, got 0'
check "a missing interrupt" fails_at 0a interrupt 'vector 1 .*expected an interrupt'
check "all ones" fails_at 0b identity '0xffffffff.*power'
check "a foreign identity" fails_at 0c identity 'IDENTITY: expected 0x31544555, read 0x.*firmware'
check "another ABI version" fails_at 0d identity 'ABI_VERSION: expected major version 1, read 2'

check "a wrong driver" step_says driver 1 'not vfio-pci.*driverctl set-override'
check "a foreign device" step_says foreign 1 '1234:11e8 is not .* known UET device.*models.rs'
check "an absent device" step_says absent 1 'no such device.*lspci'
check "a device in use" step_says busy 1 'Another process has the device'
check "no permission" step_says permission 1 'chown USER /dev/vfio/'
check "a low RLIMIT_MEMLOCK" step_says memlock 1 'RLIMIT_MEMLOCK.*ulimit -l'
check "the provider logs the remedy too" step_says "provider memlock" 1 'RLIMIT_MEMLOCK.*ulimit -l'
check "a missing IOMMU" without_iommu
check "uetctl conform finds only the listed departures" conforms
