#!/usr/bin/env bash
# test/fuzz/run.sh TARGET [SECONDS [LIBFUZZER-OPTION...]]: a coverage-guided run, of 600 seconds unless told.
# The corpus, and any input that fails, stay in target/fuzz/TARGET. Give such a file as an option to repeat it.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

(($# > 0)) || die "usage: test/fuzz/run.sh TARGET [SECONDS [LIBFUZZER-OPTION...]]; src/lib.rs lists the targets"
need_build_tools
need_apt g++

# Naming the target keeps the instrumentation out of build scripts and macros.
triple=$(rustc --print host-tuple)
flags=(-Cdebug-assertions -Cpasses=sancov-module)
for option in level=4 inline-8bit-counters pc-table trace-compares; do
    flags+=("-Cllvm-args=-sanitizer-coverage-$option")
done
(cd "$ROOT" && RUSTFLAGS=${flags[*]} CARGO_PROFILE_RELEASE_LTO=off \
    cargo build --locked --release --target "$triple" -p uet-fuzz --features libfuzzer)

folder=$TARGET/fuzz/$1
mkdir -p "$folder/corpus"
inputs=("$folder/corpus")
[[ ! -f ${3:-} ]] || inputs=()
UET_FUZZ_TARGET=$1 exec "$TARGET/$triple/release/libfuzzer" -max_total_time="${2:-600}" -max_len=4096 \
    -len_control=0 -timeout=30 -artifact_prefix="$folder/" "${@:3}" "${inputs[@]}"
