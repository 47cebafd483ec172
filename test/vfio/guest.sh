# shellcheck shell=dash
# What the guest does. test/suites/vfio.sh says which NIC has which fault, and judges the output.

nic=0000:00:04.0
export FI_UET_DEVICE=$nic

step selftest uetctl selftest
step info uetctl info
step regs sh -c 'uetctl regs SCRATCH 0x1234 && uetctl regs'
step exchange client 10.77.0.2 4793

# Another process holds the device meanwhile.
uetctl stats --watch >/tmp/held &
until [ -s /tmp/held ] || ! kill -0 $!; do sleep 0.1; done
step borrowed uetctl stats --pid $!
step busy uetctl selftest
kill $!
wait

for slot in 05 06 07 08 09 0a 0b 0c 0d; do
    step "fault $slot" uetctl selftest --timeout 2 --device "0000:00:$slot.0"
done

echo 0000:00:05.0 >/sys/bus/pci/drivers/vfio-pci/unbind
echo uio_pci_generic >/sys/bus/pci/devices/0000:00:05.0/driver_override
echo 0000:00:05.0 >/sys/bus/pci/drivers_probe
step driver uetctl selftest --device 0000:00:05.0
step foreign uetctl selftest --device 0000:00:03.0
step absent uetctl selftest --device 0000:7f:00.0

echo 'user:x:1000:1000::/:/bin/sh' >/etc/passwd
echo 'user:x:1000:' >/etc/group
step permission su user -c 'uetctl selftest'
chmod 666 /dev/vfio/*
step unprivileged su user -c 'uetctl selftest'
step memlock su user -c 'ulimit -l 0; uetctl selftest'
step "provider memlock" su user -c 'ulimit -l 0; FI_LOG_LEVEL=warn client 10.77.0.2 4793'
