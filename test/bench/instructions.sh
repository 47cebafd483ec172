#!/usr/bin/env bash
# Counts the user-space instructions of one 8-byte message: post a receive, inject, and poll until it has come.
# uet is built to run over its memory link, where time stands still, so every run gives the same count.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

MESSAGES=20000
FOLDER=$TARGET/instructions

need_build_tools
need_apt valgrind
need_libfabric2 || die "install micromamba, or set UET_TEST_LIBFABRIC2 to libfabric 2.6's libfabric.so.1"
isolated || (cd "$ROOT" && cargo build --release --locked -p uet-prov --features uet-bus/memory-link --target-dir "$FOLDER")
isolate "$@"
compile instructions bench/instructions.c -lfabric

export FI_PROVIDER_PATH=$FOLDER/release FI_UET_IFACE=lo FI_TCP_IFACE=lo LD_LIBRARY_PATH=${UET_TEST_LIBFABRIC2%/*}
unset FI_PROVIDER

# total PROVIDER MESSAGES
total() {
    within 120 valgrind --quiet --tool=callgrind --callgrind-out-file="$FOLDER/$1.out" "$PROGRAMS/instructions" "$@"
    sed -n 's/^totals: //p' "$FOLDER/$1.out"
}

for provider in uet shm tcp; do
    # The difference between two runs leaves out the start and the end.
    short=$(total $provider $MESSAGES)
    long=$(total $provider $((2 * MESSAGES)))
    echo "$provider: $(((long - short) / MESSAGES)) instructions a message"
done
echo "callgrind_annotate $FOLDER/uet.out shows where they go"
