#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: binds the NICs to vfio-pci, runs /script and powers off.

/bin/busybox --install -s /bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
chmod 1777 /tmp
while read -r module; do
    insmod "/modules/$module.ko"
done </modules/order
echo 1af4 1110 >/sys/bus/pci/drivers/vfio-pci/new_id
ip link set lo up

export FI_PROVIDER=uet FI_PROVIDER_PATH=/providers PATH=/bin

# step NAME COMMAND...: marks each line of the command's output, and then its status, with NAME.
step() {
    name=$1
    shift
    {
        timeout 100 "$@" 2>&1
        echo "status $?"
    } | sed "s/^/[$name] /"
}

# shellcheck source=/dev/null
. /script
echo guest finished
poweroff -f
