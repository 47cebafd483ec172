#!/usr/bin/env bash
# What a message costs in the steady state: heap allocations, sends and receives on sockets, and every other system call.
# It runs alone, since a NIC whose process is often preempted stops gathering posts, and meets higher peaks.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

need_apt strace
isolate "$@"

# An empty poll is a system call too, and so are the yield after many, the call that puts off the standby thread,
# and the one that explains a gap between polls. Their number follows the clock, not the messages.
# So strace lets these pass uncounted, and the kernel counts the datagrams sent and received.
DATA_PATH=sendto,sendmsg,sendmmsg,recvfrom,recvmsg,recvmmsg,poll,ppoll,epoll_wait,epoll_pwait,sched_yield
DATA_PATH+=,timerfd_settime,getrusage

# Pools grow when they meet a new peak, and timing decides when that is. But no more than a window of messages
# is ever in flight, so this holds however long a run is.
MOST_ALLOCATIONS=64

# The benchmark client runs its rounds twice: to warm up, and to be measured.
# run TEST SIZE ROUNDS [WRAPPER...]
run() {
    keep_counters
    pair "${@:4}" "$PROGRAMS/hot-path" -r "$3" "$FI_PROVIDER" "$1" "$2"
    messages=$((2 * $(sed -n 's/.* messages=\([0-9]*\) .*/\1/p' client.out)))
    expect_traffic 2 $((messages * $2))
}

# at_most WHAT COUNT LIMIT_PER_MESSAGE [NAME_OF_A_MESSAGE]
at_most() {
    awk -v what="$1" -v count="$2" -v messages="$messages" -v limit="$3" -v unit="${4:-message}" 'BEGIN {
        printf "%s: %.3f per %s; the limit is %s\n", what, count / messages, unit, limit
        exit !(count > 0 && count / messages <= limit)
    }'
}

both_hosts() {
    echo $(($(udp_counter a "$1") + $(udp_counter b "$1")))
}

# allocations TEST SIZE ROUNDS WINDOW: one allocation for each round, let alone each message, would pass the limit.
allocations() {
    local role count
    (($3 >= 2 * MOST_ALLOCATIONS))
    keep_counters
    pair "$PROGRAMS/hot-path" -r "$3" -w "$4" "$FI_PROVIDER" "$1" "$2"
    expect_traffic 2 $((2 * $2 * $3 * $4))
    for role in client server; do
        count=$(sed -n 's/.* allocations=//p' $role.out)
        [[ $count && $count -le $MOST_ALLOCATIONS ]] || die "the $role made $count allocations in $3 rounds"
    done
}

# socket_calls TEST SIZE ROUNDS LIMIT: the limit covers both hosts, acknowledgements included.
socket_calls() {
    local sends receives
    sends=$(both_hosts OutDatagrams)
    receives=$(both_hosts InDatagrams)
    run "$1" "$2" "$3"
    at_most sends $(($(both_hosts OutDatagrams) - sends)) "$4"
    at_most receives $(($(both_hosts InDatagrams) - receives)) "$4"
}

# reads_per_burst TEST SIZE ROUNDS LIMIT: the client counts its own reads, so that a burst that is read twice shows.
reads_per_burst() {
    run "$1" "$2" "$3"
    messages=$(counter rx_batches)
    at_most reads "$(cat client.out server.out | awk -F= '$1 == "reads" { sum += $2 } END { print sum }')" "$4" burst
}

# other_calls TEST SIZE ROUNDS LIMIT: start-up is left out. So is the standby thread, which wakes by the clock.
other_calls() {
    run "$1" "$2" "$3" strace --seccomp-bpf --follow-forks --output-separately --output calls --trace "!$DATA_PATH"
    local main_threads
    mapfile -t main_threads < <(grep -l '^execve' calls.*)
    # Each side sets an alarm as it starts, and a second one when its endpoint is ready.
    awk 'FNR == 1 { alarms = 0 } alarms >= 2; /^alarm/ { alarms++ }' "${main_threads[@]}" >counted
    cut -d'(' -f1 counted | sort | uniq -c | sort -rn | sed 5q
    at_most "other system calls" "$(wc -l <counted)" "$4"
}

# on_one_host COMMAND...: the client and the server both run here.
on_one_host() {
    UET_TEST_ISOLATED='' "$@"
    expect_link shm
    (($(counter drop_tx) == 0))
}

compile hot-path bench/main.c bench/fabric.c bench/heap.c bench/reads.c -lfabric -ldl

for protection in none crc; do
    export FI_UET_PROTECTION=$protection
    with=
    [[ $protection == none ]] || with=", with $protection"

    check "allocations: 8-byte ping-pong$with" allocations pingpong 8 5000 1
    check "allocations: 64 KiB ping-pong$with" allocations pingpong 65536 500 1
    check "allocations: 8-byte stream$with" allocations stream 8 500 64
    check "allocations: 1 MiB stream$with" allocations stream 1048576 128 4
    check "allocations: RMA write$with" allocations write 65536 128 16
    check "allocations: RMA read$with" allocations read 65536 128 16

    # One call a message, unless a late reply lets its acknowledgement go alone. Were all to go alone, it would be 2.
    check_hosts "socket calls: 8-byte ping-pong$with" socket_calls pingpong 8 5000 1.5
    check_hosts "socket calls: 8-byte stream$with" socket_calls stream 8 500 0.25
    # A burst of these takes long to send. If that time counted as waiting, the NIC would stop gathering them.
    check_hosts "socket calls: 512-byte stream$with" socket_calls stream 512 2000 0.5
    # 128 packets, of which one send can carry seven.
    check_hosts "socket calls: 1 MiB stream$with" socket_calls stream 1048576 4 40
done
unset FI_UET_PROTECTION

check "reads: 8-byte ping-pong" reads_per_burst pingpong 8 5000 1.01
check "reads: 8-byte stream" reads_per_burst stream 8 500 1.01
check "reads: 1 MiB stream" reads_per_burst stream 1048576 2 1.01
check "reads: RMA write" reads_per_burst write 1048576 2 1.01

check "other system calls: 8-byte ping-pong" other_calls pingpong 8 25000 0.05
check "other system calls: 8-byte stream" other_calls stream 8 1000 0.05
# A call for each burst would make it 19.
check "other system calls: 1 MiB stream" other_calls stream 1048576 4 5

check "allocations in shared memory: 8-byte ping-pong" on_one_host allocations pingpong 8 5000 1
check "allocations in shared memory: 1 MiB stream" on_one_host allocations stream 1048576 128 4
check "allocations in shared memory: RMA write" on_one_host allocations write 65536 128 16
