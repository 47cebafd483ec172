#!/usr/bin/env bash
# The transport in virtual time. Nothing here opens a socket.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

build_test_tools
SIM=$TARGET/debug/uet-sim

faults() {
    within 600 "$SIM" faults --runs 2000 | tee totals
    expect '[(][1-9][0-9]* deferred' totals
    expect ' [1-9][0-9]{3,} by rendezvous' totals
    expect ' [1-9][0-9]{7,} bytes on rails' totals
    expect ' [1-9][0-9]{3,} tagged atomics, [1-9][0-9]{3,} single-use regions' totals
    expect '^[1-9][0-9]{2,} runs with TSS, [1-9][0-9]{5,} replays, [1-9][0-9]{2,} rotations, [1-9][0-9]{2,} forks' totals
    expect ' [1-9][0-9]{2,} changes of key, [1-9][0-9]{2,} changes of epoch' totals
    expect '^[1-9][0-9]{2,} runs with credit' totals
}

check "2,000 runs under random faults keep every promise" faults
check "a rail that is too narrow in one direction holds up no new PDC" within 60 "$SIM" faults --seed 105829 --runs 1
check "a dead sender's packet may arrive late, and runs once" within 60 "$SIM" faults --seed 109775 --runs 1
check "senders whose syns were trimmed or dropped do not fall behind" \
    within 300 "$SIM" fabric --plots . --congestion both incast-1023
# The others with 1,024 hosts take too long here.
SMALL=(one-flow both-ways incast-15 joined permutation-16 one-route-16 slow-link dead-link incast-dropping incast-no-ecn)
check "congestion scenarios finish within their limits" within 300 "$SIM" fabric --plots . "${SMALL[@]}" incast-127
for congestion in rccc both; do
    check "and with $congestion" within 300 "$SIM" fabric --plots . --congestion $congestion "${SMALL[@]}"
done
