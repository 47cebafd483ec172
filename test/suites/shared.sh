#!/usr/bin/env bash
# The shared NIC under its users: MPI jobs with a granted job ID, the orchestrator example, CUDA memory, and uetctl.
# The api suite has its tests through libfabric's API.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

need_system_openmpi
need_apt libfabric-bin jq
isolate "$@"
if ! has_other_users; then
    skip "the shared NIC" "it needs network namespaces and other users; run as root"
    exit
fi

ALICE=61001
BOB=61002
JOB=1001
compile_mpi shared-verify mpi/verify.c
compile_with_cuda shared-cuda-staging cuda/staging.c -lfabric
compile orchestrator ../examples/orchestrator.c -I../prov/include -lfabric

# Other users may be unable to enter the checkout.
install -D -t /run/bin "$FI_PROVIDER_PATH"/{libuet_fi.so,uetctl,uet-nicd} "$PROGRAMS"/{shared-verify,orchestrator}
chmod 1777 "$TMPDIR"
export UETCTL=/run/bin/uetctl FI_PROVIDER_PATH=/run/bin PATH=/run/bin:$PATH FI_UET_DEVICE=/run/a/nicd.sock
start_nicd a env FI_UET_ACCELERATORS=1
start_nicd b

# verified_through a|b COMMAND...: the bytes that the job checked must have reached that host's daemon.
verified_through() {
    local before
    before=$(nic_count "$1" rx_bytes)
    "${@:2}" | tee output
    expect '^verified [1-9][0-9]* bytes' output
    (($(nic_count "$1" rx_bytes) - before >= $(awk '/^verified/ { print $2 }' output) / 4))
}

# A whole launch as Alice, under a grant that lasts as long as it does.
one_host() {
    export -f system_openmpi launch within
    export MPI_SECONDS
    verified_through a uetctl job run $JOB -- setpriv --reuid $ALICE --regid $ALICE --clear-groups \
        env -C / HOME=/ bash -c 'system_openmpi 2 shared-verify'
    (($(nic_count a udp_tx_bytes) == 0 && $(nic_count a shm_rx_bytes) > 0))
    expect "job $JOB granted to process" /run/nicd-a.log
    [[ -z $(uetctl job list) ]]
}

two_hosts() {
    local host
    for host in a b; do
        uetctl job --socket /run/$host/nicd.sock add $JOB --user root
    done
    # shellcheck disable=SC2016 # Each rank's shell expands it.
    FI_UET_JOB_ID=$JOB verified_through b system_openmpi 4 --host a:2,b:2 --map-by node \
        --mca plm_rsh_agent "$ROOT/test/mpi/remote-shell.sh" \
        sh -c 'FI_UET_DEVICE=/run/$(hostname)/nicd.sock exec /run/bin/shared-verify'
    uetctl job remove $JOB
}

ungranted() {
    FI_UET_JOB_ID=$JOB FI_LOG_LEVEL=warn must_fail system_openmpi 2 shared-verify 2>errors
    expect "uetctl job add $JOB" errors
}

orchestrate() {
    within 60 orchestrator $ALICE $BOB | sed -E 's/peer [^ ]+ in job [0-9]+: /PEER: /' | tee output
    diff - output <<END
copy: done
user $BOB has: the producer's data
past the source's end: Invalid argument
past the target's end: PEER: the range lies outside the region
wider rights: Permission denied
forged token: Required key not available
copy to a worker that has gone: PEER: the target's memory is unmapped or protected, or its token has ended
stale token: Required key not available
revoked token: Required key not available
END
}

# The counts are the whole NIC's, so they include the checks before this one.
cuda_staging() {
    local sent received
    sent=$(nic_count a tx_bytes)
    received=$(nic_count a rx_bytes)
    LD_LIBRARY_PATH=$STAND_IN within 60 "$PROGRAMS/shared-cuda-staging"
    (($(nic_count a tx_bytes) - sent >= 27 << 20))
    (($(nic_count a rx_bytes) - received >= 27 << 20))
    (($(nic_count a drop_malformed) == 0))
}

tools() {
    within 60 uetctl selftest
    within 20 uetctl info | tee output
    expect "$HOST_A" output
    uetctl regs | tee output
    expect 'IDENTITY +0x31544555' output
}

own_daemon() {
    umask 077
    FI_UET_TIMEOUT='' uet-nicd --iface lo --socket /run/own/nicd.sock 2>daemon &
    local daemon=$! watcher
    await 10 grep -q serving daemon
    [[ $(stat -c %a /run/own) == 755 ]]
    within 20 uetctl stats --device /run/own/nicd.sock --watch 0.05 >watched &
    watcher=$!
    await 10 grep -q window_bytes watched
    kill -STOP $daemon
    must_fail within 10 uetctl selftest --device /run/own/nicd.sock --timeout 0.2 2>errors
    kill -CONT $daemon
    expect 'no answer in 200ms' errors
    kill $daemon
    wait $daemon
    wait $watcher
}

check "an MPI job on one host, as another user under uetctl job run" one_host
check "an MPI job on two hosts" two_hosts
check "an MPI job with an ungranted job ID is told how to get it" ungranted
check "the orchestrator example" orchestrate
check "staging through a stand-in CUDA driver" cuda_staging
check "uetctl selftest, info and regs" tools
check "a daemon starts under any umask, a self-test gives up on it in time, and a watcher ends with it" own_daemon
