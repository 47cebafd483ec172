# shellcheck shell=bash
# Building the provider and programs that use it, and reading its counters.

export FI_PROVIDER_PATH=${UET_TEST_LIBDIR:-$TARGET/release}
# Naming another provider shows whether a failure is uet's own.
export FI_PROVIDER=${UET_TEST_PROVIDER:-uet}
# Suites run side by side, and one must not rebuild a program that another is about to start.
PROGRAMS=$TARGET/test-programs/$SUITE
declare -A NICD_PIDS

build_uet() {
    need_build_tools
    say "building the provider; its last crates are optimised together, which takes a minute or more"
    (cd "$ROOT" && cargo build --release --locked)
}

# Built together, they reuse the crates that the unit tests have compiled.
build_test_tools() {
    (cd "$ROOT" && cargo build --locked --workspace --exclude uet-api-tests --bins --tests)
}

# compile NAME ARGUMENT...: builds $PROGRAMS/NAME with $CC, from sources named relative to test/.
compile() {
    mkdir -p "$PROGRAMS"
    (cd "$ROOT/test" && "${CC:-gcc}" -std=gnu11 -O2 -g -Wall -Wextra -Werror -o "$PROGRAMS/$1" "${@:2}")
}

# start_nicd a|b [WRAPPER...]: starts that host's shared NIC on /run/HOST/nicd.sock. It ends with the namespaces.
start_nicd() {
    rm -f "/run/nicd-$1.log"
    ip netns exec "$1" "${@:2}" "$FI_PROVIDER_PATH/uet-nicd" --iface "$LINK" --socket "/run/$1/nicd.sock" \
        2>"/run/nicd-$1.log" &
    NICD_PIDS[$1]=$!
    await 10 grep -qs serving "/run/nicd-$1.log"
}

# stop_nicd a|b
stop_nicd() {
    kill "${NICD_PIDS[$1]}"
    wait "${NICD_PIDS[$1]}"
}

# nic_count a|b NAME: prints a counter of that host's shared NIC.
nic_count() {
    "$FI_PROVIDER_PATH/uetctl" stats --json --device "/run/$1/nicd.sock" | jq ".$2"
}

# Makes each domain that is opened from now on append its counters to ./counters.
keep_counters() {
    export FI_UET_STATS=$PWD/counters
    : >"$FI_UET_STATS"
}

# counter NAME: prints its sum over all domains.
counter() {
    tr ' ' '\n' <"$FI_UET_STATS" | awk -F= -v name="$1" '$1 == name { sum += $2 } END { printf "%.0f\n", sum }'
}

# expect_traffic PROCESSES BYTES: fails unless that many processes received through uet, that many bytes in all.
expect_traffic() {
    [[ $FI_PROVIDER == uet ]] || return 0
    cat "$FI_UET_STATS"
    local processes name
    processes=$(awk '/ rx_packets=[1-9]/ && !seen[$2]++ { n++ } END { print n + 0 }' "$FI_UET_STATS")
    ((processes >= $1)) || die "$processes processes received through uet, not $1"
    for name in tx_bytes rx_bytes; do
        (($(counter $name) >= $2)) || die "$name is $(counter $name), less than the $2 that the run moves"
    done
    (($(counter drop_malformed) == 0)) || die "uet sent packets that it could not parse"
}

# expect_link shm|udp: fails unless 99% of the bytes received came over that link.
# A peer for which no channel can be made just then is reached over UDP.
expect_link() {
    [[ $FI_PROVIDER == uet ]] || return 0
    local share total
    share=$(counter "$1_rx_bytes") total=$(counter rx_bytes)
    ((share > 0 && 100 * share >= 99 * total)) || die "only $share of $total bytes came over $1"
}
