# shellcheck shell=bash
# A QEMU guest with Debian's kernel, an emulated IOMMU and vfio-pci. It needs no KVM.
#
# Each PCI function is an ivshmem-doorbell device, whose BAR a process on the host serves (device/).
# The guest runs a script from its initramfs, and everything that it prints goes to a file.

GUEST_SECONDS=200
GUEST_MEGABYTES=512
VM=$UET_TEST_CACHE/vm
# More arguments for QEMU.
GUEST_DEVICES=()

# unpack_debs PACKAGES FOLDER: unpacks the packages and Debian's kernel.
# An installed QEMU would conflict with a newer qemu-utils, and an installed kernel would run the boot loader's hooks.
unpack_debs() {
    apt_update "$1"
    unpack_apt "$1" "$2" "$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')"
}

# Fails on a host that cannot supply the guest.
need_vm() {
    [[ $(uname -m) == x86_64 && -f /etc/debian_version ]] && grep -qx ID=debian /etc/os-release || return
    need_apt cpio xz-utils libfabric-bin
    cached vm unpack_debs "qemu-system-x86 qemu-system-common qemu-system-data seabios busybox-static"
}

# Starts the guest's root in ./root, with a shell and the modules for VFIO and for a network card.
guest_root() {
    local module file
    mkdir -p root/{bin,dev,etc,modules,proc,sys,tmp}
    cp "$(find "$VM" -name busybox -path '*/bin/*' -type f)" root/bin
    cp "$ROOT/test/vfio/init.sh" root/init
    # Newer kernels have fewer modules, and compress them.
    for module in irqbypass vfio vfio_iommu_type1 vfio_virqfd vfio-pci-core vfio-pci uio uio_pci_generic \
        virtio_ring virtio virtio_pci_{legacy,modern}_dev virtio_pci failover net_failover virtio_net; do
        file=$(find "$VM" -name "$module.ko" -o -name "$module.ko.xz")
        [[ ! $file ]] || { xz -dcf "$file" >"root/modules/$module.ko" && echo "$module" >>root/modules/order; }
    done
}

# guest_add FILE PATH: copies a program or library into the guest, with the libraries that it needs.
guest_add() {
    local library
    mkdir -p "root${2%/*}"
    strip -o "root$2" "$1"
    for library in $(ldd "$1" | grep -o '/[^ ]*'); do
        [[ -e root$library ]] || install -D "$library" "root$library"
    done
}

# boot SCRIPT KERNEL_OPTIONS SLOT[=FAULT]...: runs SCRIPT in the guest, with a NIC at 0000:00:SLOT.0 for each
# slot. The output goes to ./console, and that of the NICs to ./nics.
boot() {
    local script=$1 options=$2 slot devices=("${GUEST_DEVICES[@]}") model
    shift 2
    cp "$script" root/script
    (cd root && find . | cpio --quiet --create --format=newc --owner=0:0) >initrd
    # Socket paths are short, and guest memory should not be written to a disk.
    local run
    run=$(mktemp -d -p /dev/shm)
    truncate --size ${GUEST_MEGABYTES}M "$run/ram"
    "$TARGET/debug/uet-qemu-nic" "$run" "$@" >nics 2>&1 &
    model=$!
    for slot in "${@%=*}"; do
        await 10 test -S "$run/$slot"
        devices+=(-chardev "socket,id=nic$slot,path=$run/$slot")
        devices+=(-device "ivshmem-doorbell,chardev=nic$slot,vectors=32,addr=$slot")
    done
    local status=0
    LD_LIBRARY_PATH=$VM/usr/lib/x86_64-linux-gnu:$VM/lib/x86_64-linux-gnu QEMU_MODULE_DIR=$VM/usr/lib/x86_64-linux-gnu/qemu \
        within $GUEST_SECONDS "$VM/usr/bin/qemu-system-x86_64" -L "$VM/usr/share/qemu" -L "$VM/usr/share/seabios" \
        -accel tcg -cpu max -machine q35,memory-backend=ram -m $GUEST_MEGABYTES -nodefaults -nic none -display none -no-reboot \
        -object "memory-backend-file,id=ram,size=${GUEST_MEGABYTES}M,mem-path=$run/ram,share=on" \
        -device intel-iommu,intremap=on -device edu,addr=3 "${devices[@]}" \
        -serial file:console -qmp "unix:$run/qmp,server=on,wait=off" -kernel "$VM"/boot/vmlinuz-* -initrd initrd \
        -append "console=ttyS0 quiet loglevel=1 panic=-1 mitigations=off no_timer_check cryptomgr.notests $options" || status=$?
    kill $model || true
    rm -r "$run" initrd
    sed -i 's/\r$//' console
    cat console nics
    ((status == 0)) && expect '^guest finished' console
}
