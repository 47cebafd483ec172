# shellcheck shell=bash
# Installs what is missing and says so. Each function is quick and silent when nothing is.

as_root() {
    if ((EUID == 0)); then
        "$@"
    elif command -v sudo >/dev/null; then
        sudo "$@"
    else
        die "sudo is missing; run this as root: $*"
    fi
}

# Runs a command and shows its output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) && return
    echo "$output" >&2
    return 1
}

# Suites that run at once take turns with apt.
apt_turn() {
    mkdir -p "$UET_TEST_CACHE"
    (flock 9 && "$@") 9>"$UET_TEST_CACHE/apt.lock"
}

apt_update() {
    [[ ${apt_updated:-} ]] && return
    command -v apt-get >/dev/null || die "apt-get is missing; install the equivalent of: $*"
    # One broken source makes this fail, though the others may have all that is wanted.
    quietly apt_turn as_root apt-get update || say "apt-get update failed; trying with the lists at hand"
    apt_updated=yes
}

apt_install() {
    say "installing with apt: $*"
    apt_update "$@"
    quietly apt_turn as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -o DPkg::Lock::Timeout=120 install -y --no-install-recommends --no-remove "$@"
}

# need_apt PACKAGE...
need_apt() {
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]} == 0)) || apt_install "${missing[@]}" || die "could not install ${missing[*]}"
}

# unpack_apt PACKAGES FOLDER [LONE_PACKAGE...]: unpacks, without installing, the packages and what else they need.
unpack_apt() {
    local package wanted
    read -ra wanted <<<"$1"
    apt_update "$1"
    mapfile -t -O ${#wanted[@]} wanted < <(
        apt-get --simulate --no-install-recommends install "${wanted[@]}" | awk '/^Inst/ { print $2 }'
    )
    say "unpacking into $2: $1 ${*:3}"
    mkdir -p "$2/debs"
    (cd "$2/debs" && quietly apt-get download "${wanted[@]}" "${@:3}") || return
    for package in "$2"/debs/*.deb; do
        dpkg --extract "$package" "$2" || return
    done
    rm -r "$2/debs"
}

# at_least VERSION MINIMUM
at_least() {
    printf '%s\n' "$2" "$1" | sort --check=quiet --version-sort
}

# Puts first on PATH a Rust toolchain of at least version $1, if one is installed.
find_rust() {
    local cargo version
    for cargo in "$(command -v cargo)" "${CARGO_HOME:-$HOME/.cargo}/bin/cargo" /usr/bin/cargo \
        /usr/lib/rust-*/bin/cargo "${RUSTUP_HOME:-$HOME/.rustup}"/toolchains/*/bin/cargo \
        "$UET_TEST_CACHE"/rust/toolchains/*/bin/cargo; do
        [[ -x $cargo ]] || continue
        version=$("$cargo" --version 2>/dev/null | cut -d' ' -f2) || continue
        at_least "$version" "$1" || continue
        [[ $cargo == "$(command -v cargo)" ]] || PATH=${cargo%/*}:$PATH
        return 0
    done
    return 1
}

# Debian ships a recent compiler as rustc-web, and Ubuntu as rustc-VERSION.
rust_from_apt() {
    local package version
    apt_update "Rust $1"
    for package in $(apt-cache pkgnames rustc | grep -E '^rustc(-web|-[0-9.]+)?$' | sort -V); do
        version=$(LC_ALL=C apt-cache policy "$package" | awk '/Candidate: [0-9]/ { print $2 }')
        at_least "$version" "$1" && apt_install "$package" "${package/rustc/cargo}" && return
    done
    return 1
}

rust_from_rustup() {
    command -v rustup >/dev/null || return 1
    say "installing Rust $1 with rustup; the default toolchain stays as it is"
    rustup toolchain install --no-self-update "$1"
}

rust_from_installer() {
    need_apt curl ca-certificates
    say "installing Rust $1 into $UET_TEST_CACHE/rust"
    curl --proto '=https' -sSf https://sh.rustup.rs |
        RUSTUP_HOME=$UET_TEST_CACHE/rust CARGO_HOME=$UET_TEST_CACHE/rust RUSTUP_INIT_SKIP_PATH_CHECK=yes \
            sh -s -- -y --no-modify-path --default-toolchain "$1"
}

need_rust() {
    local minimum
    minimum=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$ROOT/Cargo.toml")
    find_rust "$minimum" && return
    say "no Rust toolchain of version $minimum or later was found"
    rust_from_rustup "$minimum" || rust_from_apt "$minimum" || rust_from_installer "$minimum" || true
    find_rust "$minimum" || die "could not install Rust $minimum; see https://www.rust-lang.org/tools/install"
}

# Everything that `cargo build` needs.
need_build_tools() {
    need_apt ca-certificates gcc libc6-dev pkg-config libclang-dev libfabric-dev
    local version
    version=$(pkg-config --modversion libfabric)
    at_least "$version" 1.17 ||
        die "libfabric $version is too old: 1.17 or later is needed, as in Debian 12 and Ubuntu 24.04"
    need_rust
}

# cached NAME RECIPE...: runs `RECIPE...` to fill $UET_TEST_CACHE/NAME, unless that same recipe has done so.
cached() {
    local folder=$UET_TEST_CACHE/$1
    shift
    mkdir -p "$UET_TEST_CACHE"
    (
        flock 9
        [[ $(cat "$folder/.recipe" 2>/dev/null) == "$*" ]] && exit
        rm -rf "$folder"
        "$@" "$folder" && echo "$*" >"$folder/.recipe"
    ) 9>"$folder.lock" || die "could not fill $folder"
}

conda_create() {
    say "installing from conda-forge into $2: $1"
    # shellcheck disable=SC2086 # $1 is a list of packages.
    quietly micromamba create --yes --prefix "$2" --channel conda-forge $1
}

# need_conda NAME: makes the environment $UET_TEST_CACHE/NAME. Fails if micromamba is missing, which CI does not allow.
need_conda() {
    local packages
    case $1 in
    libfabric-*) packages=libfabric=${1#*-} ;;
    mpich) packages="mpich=5 libfabric=2.6 mpi4py=4.1.2 numpy python=3.12" ;;
    openmpi5) packages="openmpi=5 libfabric=2.6 mpi4py=4.1.2 numpy python=3.12" ;;
    intelmpi) packages=impi_rt ;;
    *) die "no conda-forge environment is called $1" ;;
    esac
    if ! command -v micromamba >/dev/null; then
        [[ ${CI:-} != true ]] || die "micromamba is missing, and CI=true requires the conda-forge runs"
        return 1
    fi
    cached "$1" conda_create "$packages"
}

# Exports UET_TEST_LIBFABRIC2, the path of a libfabric 2.6 library. Fails as need_conda does.
need_libfabric2() {
    [[ ${UET_TEST_LIBFABRIC2:-} ]] && return
    need_conda libfabric-2.6 || return
    export UET_TEST_LIBFABRIC2=$UET_TEST_CACHE/libfabric-2.6/lib/libfabric.so.1
}

venv_create() {
    say "installing with pip into $2: $1"
    # shellcheck disable=SC2086 # $1 is a list of packages.
    /usr/bin/python3 -m venv "$2" && quietly "$2/bin/pip" install $1
}

# need_pip NAME PACKAGE...: makes the Python environment $UET_TEST_CACHE/NAME.
need_pip() {
    need_apt python3-venv
    cached "$1" venv_create "${*:2}"
}
