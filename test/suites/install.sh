#!/usr/bin/env bash
# An MPI job runs on a provider installed from a fresh clone, from the tarball and from the .deb.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

if [[ ! -e $ROOT/.git ]]; then
    skip "installation" "it starts from a git clone"
    exit
fi
need_apt git make autoconf automake dpkg-dev libfabric-bin
need_system_openmpi
# The suite reads the register map's checks and cargo's downloads from their caches.
need_apt g++
need_pip systemrdl systemrdl-compiler==1.33.0
need_libfabric2 || true
OUTSIDE=${OUTSIDE:-$(mktemp -d)}
export OUTSIDE
isolate "$@"

compile_mpi pingpong mpi/pingpong.c
unset FI_PROVIDER_PATH MAKEFLAGS MFLAGS MAKELEVEL SUITES UET_TEST_LIBDIR
# What is tested is the way in, not the compiler, so the builds share a copy of this checkout's.
export CARGO_TARGET_DIR=$OUTSIDE/target
mkdir "$CARGO_TARGET_DIR"
cp -a "$TARGET/release" "$CARGO_TARGET_DIR"

mpi_job() {
    keep_counters
    FI_UET_IFACE=lo system_openmpi 2 "$PROGRAMS/pingpong"
    expect_traffic 2 $((8 << 20))
}

no_files_in() {
    find "$1" -type f | diff /dev/null -
}

# installs SOURCE PREFIX
installs() {
    (cd "$1" && ./configure --prefix="$2" && make && make install) | tee output
    expect "FI_PROVIDER_PATH=$2/lib/libfabric" output
    ls "$2"/{bin/uetctl,include/rdma/fi_ext_uet.h,include/uet/uet_regs.h,share/man/man1/uetctl.1}
    ls "$2"/{bin/uet-nicd,share/man/man8/uet-nicd.8}
    expect "^ExecStart=$2/bin/uet-nicd\$" "$2/lib/systemd/system/uet-nicd.service"
    expect "^ExecStart=$2/bin/uetctl key mirror" "$2/lib/systemd/system/uet-nicd-key.service"
    expect "'$2/bin/uetctl' job add" "$2/libexec/uet/slurm-prolog"
    UETCTL=$2/bin/uetctl mpi_job
    make -C "$1" uninstall
    no_files_in "$2"
    FI_PROVIDER_PATH=$2/lib/libfabric must_fail fi_info -p uet
}

from_clone() {
    git clone --quiet "$ROOT" "$OUTSIDE/clone"
    # Cargo then compiles only what differs from this checkout, and still misses any file that git lacks.
    find "$OUTSIDE/clone" -exec touch --date=2020-01-01 {} +
    git -C "$ROOT" diff -z --name-only HEAD | (cd "$OUTSIDE/clone" && xargs -0r touch --no-create)
    (cd "$OUTSIDE/clone" && autoreconf -i)
    installs "$OUTSIDE/clone" "$OUTSIDE/from-clone"
}

distcheck() {
    env -u UET_TEST_RESULTS make -C "$OUTSIDE/clone" distcheck
    mkdir "$OUTSIDE/tarball"
    tar -C "$OUTSIDE/tarball" --strip-components=1 -xf "$OUTSIDE"/clone/uet-*.tar.gz
    git -C "$OUTSIDE/clone" ls-files ':!*.gitignore' | (cd "$OUTSIDE/tarball" && xargs ls >/dev/null) ||
        die "the tarball lacks those files; add them to EXTRA_DIST in Makefile.am"
}

with_libfabric() {
    local prefix=$PWD/prefix
    mkdir -p "$prefix"/{include,lib}
    cp -r "$(pkg-config --variable=includedir libfabric)/rdma" "$prefix/include"
    cp "$(pkg-config --variable=libdir libfabric)"/libfabric.so* "$prefix/lib"
    tar --strip-components=1 -xf "$OUTSIDE"/clone/uet-*.tar.gz
    must_fail ./configure --with-libfabric=/nowhere 2>errors
    expect /nowhere/include/rdma/fabric.h errors
    ./configure --with-libfabric="$prefix" --prefix="$prefix" | tee output
    expect "goes to $prefix/lib/libfabric, where libfabric looks" output
    expect "LIBFABRIC_INCLUDE_DIR='$prefix/include'" Makefile
}

# The package goes into the real /usr and dpkg database, as seen through overlays that end with the suite.
overlay_system() {
    local folder
    for folder in /usr /var/lib/dpkg /var/log /var/cache; do
        overlay "$folder" || return
    done
}

from_deb() {
    make -C "$OUTSIDE/tarball" deb
    dpkg --no-triggers --install "$OUTSIDE"/tarball/uet_*.deb
    UETCTL=/usr/bin/uetctl mpi_job
    FI_UET_IFACE=lo uetctl info
    uet-nicd --version
    expect '^ExecStart=/usr/bin/uet-nicd$' /usr/lib/systemd/system/uet-nicd.service
    ls /usr/lib/systemd/system/uet-nicd-key.service
    [[ $(stat -c %a /usr/libexec/uet/slurm-{prolog,task-prolog,epilog} | xargs) == '755 755 755' ]]
    dpkg --no-triggers --purge uet
    must_fail fi_info -p uet
}

system_prefix() {
    (cd "$OUTSIDE/tarball" && ./configure --prefix=/usr && make install DESTDIR="$OUTSIDE/staged")
    ls "$OUTSIDE/staged$(pkg-config --variable=libdir libfabric)/libfabric/libuet-fi.so"
    make -C "$OUTSIDE/tarball" uninstall DESTDIR="$OUTSIDE/staged"
    no_files_in "$OUTSIDE/staged"
}

check "from a fresh clone" from_clone
check "make distcheck" distcheck
check "from the tarball" installs "$OUTSIDE/tarball" "$OUTSIDE/from-tarball"
if has_other_users && [[ -O /usr ]] && overlay_system; then
    check "from the .deb" from_deb
else
    skip "from the .deb" "it needs root and overlayfs"
fi
check "DESTDIR and the system prefix" system_prefix
check "--with-libfabric" with_libfabric
chmod -R u+w "$OUTSIDE"
rm -rf "$OUTSIDE"
