# shellcheck shell=bash
# Sourced by every test script. A suite installs what it needs, calls `isolate`, then runs checks:
#
#   source "$(dirname "$0")/../lib.sh"
#   need_apt netpipe-openmpi
#   isolate "$@"
#   check "what holds" some_function its arguments
#
# lib/install.sh  packages, conda-forge environments and the Rust toolchain
# lib/report.sh   checks, skips and the tally
# lib/hosts.sh    two private hosts, joined by a veth pair
# lib/uet.sh      building the provider and reading its counters
# lib/mpi.sh      a launch line for each MPI
# lib/cuda.sh     programs that call the CUDA driver
# lib/release.sh  the last release, built from git history

set -euo pipefail

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
TARGET=${CARGO_TARGET_DIR:-$ROOT/target}
# Downloads live outside the checkout, so that `cargo clean` or a second clone does not repeat them.
export UET_TEST_CACHE=${UET_TEST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/uet-test}
# Debian leaves ip, nft and ethtool off an ordinary user's path.
PATH=$PATH:/usr/sbin:/sbin

say() {
    echo "== $*" >&2
}

die() {
    echo "error: $*" >&2
    exit 1
}

# shellcheck source=lib/install.sh
source "$ROOT/test/lib/install.sh"
# shellcheck source=lib/report.sh
source "$ROOT/test/lib/report.sh"
# shellcheck source=lib/hosts.sh
source "$ROOT/test/lib/hosts.sh"
# shellcheck source=lib/uet.sh
source "$ROOT/test/lib/uet.sh"
# shellcheck source=lib/mpi.sh
source "$ROOT/test/lib/mpi.sh"
# shellcheck source=lib/cuda.sh
source "$ROOT/test/lib/cuda.sh"
# shellcheck source=lib/release.sh
source "$ROOT/test/lib/release.sh"
