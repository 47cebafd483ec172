#!/usr/bin/env bash
# deb.sh TREE VERSION: makes uet_VERSION_ARCH.deb in the current folder from an installed tree. `make deb` calls it.
set -euo pipefail

tree=$(realpath "$1")
version=$2
source=$(realpath "$(dirname "$0")/..")
if ! command -v dpkg-shlibdeps >/dev/null; then
    echo "error: dpkg-shlibdeps is missing; install dpkg-dev" >&2
    exit 1
fi

mapfile -t binaries < <(find "$tree" -type f \( -path '*/usr/bin/*' -o -name '*.so' \))
strip --strip-unneeded "${binaries[@]}"
find "$tree" -name '*.so' -exec chmod 644 {} +
find "$tree/usr/share/man" -type f -exec gzip -9n {} +
install -Dm644 "$source/LICENSE" "$tree/usr/share/doc/uet/copyright"
install -m644 "$source/README.md" "$tree/usr/share/doc/uet"
install -Dm644 -t "$tree/usr/share/doc/uet/docs" "$source"/docs/*.md

# dpkg-shlibdeps runs only beside a debian/control file.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
install -D /dev/null "$scratch/debian/control"
libraries=$(cd "$scratch" && dpkg-shlibdeps --warnings=0 -O "${binaries[@]}")

size=$(du -sk "$tree" | cut -f1)
mkdir "$tree/DEBIAN"
cat >"$tree/DEBIAN/control" <<END
Package: uet
Version: $version
Architecture: $(dpkg --print-architecture)
Maintainer: ${DEBFULLNAME:-$(id -un)} <${DEBEMAIL:-$(id -un)@localhost}>
Installed-Size: $size
Depends: libfabric1 (>= 1.17), ${libraries#*=}
Recommends: libfabric-bin
Section: net
Priority: optional
Description: Ultra Ethernet (UET) provider for libfabric
 MPI, NCCL and other users of libfabric select it with FI_PROVIDER=uet.
 It includes a software NIC that runs over UDP, the uet-nicd daemon that
 shares one among a host's processes, and the uetctl tool.
END
# The service is the administrator's to enable. An upgrade leaves it running, since a restart ends its jobs.
install -m755 /dev/stdin "$tree/DEBIAN/prerm" <<'END'
#!/bin/sh
if [ "$1" = remove ] && [ -d /run/systemd/system ]; then
    systemctl disable --now uet-nicd.service || true
fi
END
chmod -R go=rX "$tree"
dpkg-deb --root-owner-group --build "$tree" .
