# shellcheck shell=bash
# The last release, built from git history, for the compat suite and the benchmarks.

RELEASE=aa034f42f0bd0b0ae4a21c7e15bf437464da216b

# build_release COMMIT quick|optimised FOLDER: leaves the sources in FOLDER/src, and the programs in FOLDER.
build_release() {
    local settings=()
    [[ $2 == optimised ]] || settings=(CARGO_PROFILE_RELEASE_{OPT_LEVEL=0,LTO=off,CODEGEN_UNITS=16,DEBUG=false})
    say "building release ${1:0:7} into $3"
    mkdir -p "$3/src" &&
        git -C "$ROOT" archive "$1" | tar -C "$3/src" -x &&
        quietly env -C "$3/src" CARGO_TARGET_DIR="$3/target" "${settings[@]}" cargo build --release --locked &&
        mv "$3"/target/release/{libuet_fi.so,uet-nicd,uetctl} "$3" &&
        rm -r "$3/target"
}

# need_release quick|optimised: exports RELEASE_DIR. Fails in a tarball, and in a clone that lacks the commit.
need_release() {
    [[ -e $ROOT/.git ]] && need_apt git && git -C "$ROOT" cat-file -e "$RELEASE^{commit}" 2>/dev/null || return
    need_build_tools
    cached "release-$1" build_release $RELEASE "$1"
    export RELEASE_DIR=$UET_TEST_CACHE/release-$1
}
