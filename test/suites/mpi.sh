#!/usr/bin/env bash
# Unmodified MPI programs under `uetctl run`. Each run shows by the NIC's counters that its bytes took uet,
# and each launch line is shown to fail without it.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"

need_system_openmpi
need_apt netpipe-openmpi hpcc jq
conda=yes
{ need_conda mpich && need_conda openmpi5 && need_conda intelmpi; } || conda=
isolate "$@"

REMOTE_SHELL=$ROOT/test/mpi/remote-shell.sh
THIRD_HOST=10.77.0.3
RAIL=rail1
MIB=$((1 << 20))

# moves_verified LAUNCHER RANKS [OPTION...] PROGRAM
moves_verified() {
    keep_counters
    "$@" | tee output
    expect '^verified [1-9][0-9]* bytes' output
    expect_traffic "$2" "$(awk '/^verified/ { print $2 }' output)"
}

# The same on one host.
verify() {
    moves_verified "$@"
    expect_link shm
}

verify_over_udp() {
    FI_UET_LINKS=udp moves_verified "$@"
    expect_link udp
}

# with_contexts COUNT COMMAND...: the ranks must open scalable endpoints with that many contexts, or with 0, none.
with_contexts() {
    FI_LOG_LEVEL=info FI_LOG_PROV=uet "${@:2}" 2>provider.log
    if (($1 == 0)); then
        must_fail grep 'opened a scalable endpoint' provider.log
    elif [[ $FI_PROVIDER == uet ]]; then
        expect "opened a scalable endpoint with $1 transmit" provider.log
    fi
}

# On a site whose modules choose other networks, and with no hint of where the library is.
on_foreign_site() {
    [[ ${UET_TEST_LIBDIR:-} ]] || unset FI_PROVIDER_PATH
    export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp MPIR_CVAR_CH4_NETMOD=ucx MPIR_CVAR_NOLOCAL=0 I_MPI_FABRICS=shm
    "$@"
}

# The same line must fail when libfabric has no such provider, and when uet cannot open.
cannot_fall_back() {
    keep_counters
    FI_PROVIDER=absent must_fail "$@"
    [[ $FI_PROVIDER != uet ]] || FI_UET_IFACE=absent0 must_fail "$@"
    (($(counter tx_packets) == 0))
}

netpipe() {
    keep_counters
    system_openmpi 2 NPopenmpi -i -u $MIB -n 20 -p 0 2>&1 | tee output
    (($(grep -c 'Integrity check passed' output) == 36))
    must_fail grep -i fail output
    expect_traffic 2 $((20 * MIB))
    expect_link shm
}

# Gives HPCC its example input, with a grid of one process by two.
with_hpcc_input() {
    sed -E 's/^2( +Ps)/1\1/' /usr/share/doc/hpcc/examples/_hpccinf.txt >hpccinf.txt
    "$@"
}

hpc_challenge() {
    keep_counters
    with_hpcc_input system_openmpi 2 hpcc
    expect '^Success=1' hpccoutf.txt
    expect '^MPIRandomAccess_Errors=0' hpccoutf.txt
    must_fail grep FAILED hpccoutf.txt
    expect_traffic 2 $((100 * MIB))
    expect_link shm
}

# Also shows that the two hosts' ranks spoke over the link in UDP, and that every rank used shared memory too.
across_hosts() {
    local before
    before=$(udp_counter b InDatagrams)
    moves_verified "$@"
    [[ $FI_PROVIDER != uet ]] || (($(grep -c ' udp_rx_bytes=[1-9].* shm_rx_bytes=[1-9]' counters) >= 4))
    [[ $FI_PROVIDER != uet ]] || (($(grep -c " iface=$LINK " counters) >= 4))
    [[ $FI_PROVIDER != uet ]] || (($(udp_counter b InDatagrams) > before + 100))
}

# openmpi_on_two_hosts LAUNCHER [OPTION...] PROGRAM
openmpi_on_two_hosts() {
    across_hosts "$1" 4 --host a:2,b:2 --map-by node --mca plm_rsh_agent "$REMOTE_SHELL" "${@:2}"
}

# Open MPI 4 refuses to mix its ways of forwarding a variable, so uetctl must not take the user's.
beside_users_forwarding() {
    export OF_THE_USER=1
    # shellcheck disable=SC2016 # Each rank's shell expands it.
    openmpi_on_two_hosts system_openmpi "$@" sh -c '[ "$OF_THE_USER" ] && exec "$0"' "$PROGRAMS/verify"
}

intelmpi_on_two_hosts() {
    I_MPI_HYDRA_BOOTSTRAP=ssh I_MPI_HYDRA_BOOTSTRAP_EXEC=$REMOTE_SHELL across_hosts intelmpi 4 -hosts a,b -ppn 2 "$@"
}

mpich_on_two_hosts() {
    across_hosts mpich 4 -hosts a,b -launcher ssh -launcher-exec "$REMOTE_SHELL" "$PROGRAMS/verify-mpich"
}

# Only UDP is dropped: the launcher's own TCP connection is not under test.
with_loss() {
    trap 'set_loss 0' EXIT
    set_loss 10 packets "meta l4proto udp"
    "$@"
    echo "dropped: $(dropped a) at a, $(dropped b) at b"
    [[ $FI_PROVIDER != uet ]] || (($(dropped a) > 50 && $(dropped b) > 50 && $(counter resends) > 100))
}

# A second link between the hosts, and a key.
with_tss_and_two_rails() {
    local host end=1
    ip -n a link add $RAIL mtu 9000 type veth peer $RAIL mtu 9000 netns b
    trap 'ip -n a link delete $RAIL' EXIT
    for host in a b; do
        ip -n $host address add "10.79.1.$((end++))/24" dev $RAIL
        ip -n $host link set $RAIL addrgenmode none up
    done
    export FI_UET_PROTECTION=tss FI_UET_KEY_FILE=$PWD/key FI_UET_IFACE=$LINK FI_UET_RAILS=auto
    rm -f key && "$UETCTL" key new key
    keep_counters
    # The NICs drop some packets themselves, so that the second link is lossy too.
    (FI_UET_FAULTS=drop=2% "$@")
    local carried
    carried=$(on b cat /sys/class/net/$RAIL/statistics/rx_bytes)
    echo "the second link carried $carried bytes"
    ((carried > MIB && $(counter rail_tx_bytes) > 2 * MIB))
    # Under TSS alone, each PDC's first packet is turned back.
    (($(counter rx_nacks) >= 12))
    (($(counter drop_auth) == 0 && $(counter drop_binding) == 0))
}

# A third host, which reaches only a.
add_host_c() {
    ip netns add c
    ip -n a link add to-c mtu 9000 type veth peer "$LINK" mtu 9000 netns c
    ip -n c address add "$THIRD_HOST/24" dev "$LINK"
    ip -n c link set lo up
    ip -n c link set "$LINK" addrgenmode none up
    ip -n a link set to-c addrgenmode none up
    ip -n a route add "$THIRD_HOST" dev to-c
    await 5 link_is_up c
    echo "$THIRD_HOST c" >>/etc/hosts
}

# peers_are PID FILTER: the jq filter is true of the process's peers, by host.
peers_are() {
    "$UETCTL" peers --json --pid "$1" >table
    jq --slurp --exit-status "map(.peers[] | {(.peer | split(\":\")[0]): .}) | add | $2" table >/dev/null
}

remove_host_c() {
    ip netns pids c | xargs --no-run-if-empty kill -KILL
    ip -n a link delete to-c
    ip netns delete c
}

one_host_of_three_is_cut_off() {
    local rank0
    add_host_c
    trap remove_host_c EXIT
    FI_UET_IFACE=$LINK FI_UET_TIMEOUT=5 timeout --foreground --kill-after 5 "$MPI_SECONDS" \
        "$UETCTL" run -- mpirun.openmpi --bind-to none -np 3 --host a,b,c \
        --mca plm_rsh_agent "$REMOTE_SHELL" --mca plm_rsh_no_tree_spawn 1 "$PROGRAMS/until-failure" >output 2>errors &
    JOB=$!
    # Open MPI can end the job only if it reaches every host.
    trap 'on c nft flush ruleset; kill $JOB; wait $JOB || true; remove_host_c' EXIT
    await 60 grep -q '^rank 0 is process' output
    rank0=$(awk '/^rank 0 is process/ { print $5 }' output)
    await 20 peers_are "$rank0" ".[\"$THIRD_HOST\"] | .link == \"udp\" and .round_trip_seconds > 0 and .window_bytes > 0"
    on c nft "table inet cut { chain input { type filter hook prerouting priority 0; iifname $LINK drop; }; }"

    await 60 grep -q '^rank 2 has failed' output
    await 20 grep -q "^uet: process $rank0 on $HOST_A: gave up on peer $THIRD_HOST:.* last heard .* is down or cut off" errors
    must_fail grep "peer $HOST_B" errors
    await 20 peers_are "$rank0" "(.[\"$THIRD_HOST\"] | .state == \"given up\" and .silence_seconds >= 5) and
        .[\"$HOST_B\"].error == null"
    "$UETCTL" peers | tee table
    expect "^  $THIRD_HOST:[0-9]+ .* given up: the peer was silent" table
}

# imb LAUNCHER PROGRAM LEAST_BENCHMARKS ARGUMENT...
imb() {
    local preload=
    # IMB comes with Intel MPI, whose binary interface MPICH shares.
    [[ $1 != mpich ]] || preload=$MPICH/lib/libmpi.so.12
    keep_counters
    "$1" 2 env LD_PRELOAD="$preload" "$INTELMPI/bin/$2" "${@:4}" | tee output
    expect 'All processes entering MPI_Finalize' output
    (($(grep -c '^# Benchmarking' output) >= $3))
    expect_traffic 2 $((10 * MIB))
    expect_link shm
}

compile_mpi verify mpi/verify.c
check "Open MPI: messages, collectives and windows" on_foreign_site verify system_openmpi 2 "$PROGRAMS/verify"
check "Open MPI: the same over UDP" verify_over_udp system_openmpi 2 "$PROGRAMS/verify"
check "Open MPI: 64 ranks, all to all" verify system_openmpi 64 "$PROGRAMS/verify" 65537
check "Open MPI: NetPIPE's integrity check" netpipe
check "Open MPI: NetPIPE fails without uet" cannot_fall_back system_openmpi 2 NPopenmpi -i -u 8
check "Open MPI: HPCC" hpc_challenge
check "Open MPI: HPCC fails without uet" with_hpcc_input cannot_fall_back system_openmpi 2 hpcc
check_hosts "Open MPI: four ranks on two hosts" beside_users_forwarding -x OF_THE_USER
OMPI_MCA_mca_base_env_list=OF_THE_USER \
    check_hosts "Open MPI: four ranks on two hosts, 10% of packets lost" with_loss beside_users_forwarding
if [[ $FI_PROVIDER == uet ]]; then
    compile_mpi until-failure mpi/until_failure.c
    check_hosts "Open MPI: stderr and uetctl peers name a host that is cut off" one_host_of_three_is_cut_off
    check_hosts "Open MPI: four ranks on two hosts, with TSS, two rails and loss" \
        with_tss_and_two_rails with_loss openmpi_on_two_hosts system_openmpi "$PROGRAMS/verify"
fi

if [[ ! $conda ]]; then
    skip "MPICH, Open MPI 5 and Intel MPI" "micromamba is missing"
    exit
fi

compile_mpi verify-mpich mpi/verify.c "$MPICH"
check "MPICH: messages, collectives and windows" on_foreign_site verify mpich 2 "$PROGRAMS/verify-mpich"
check "MPICH: the same over UDP" verify_over_udp mpich 2 "$PROGRAMS/verify-mpich"
FI_UET_NAMED_RX_CTX=1 \
    check "MPICH: the same on scalable endpoints" with_contexts 1 verify mpich 2 "$PROGRAMS/verify-mpich"
MPIR_CVAR_CH4_OFI_ENABLE_SHARED_CONTEXTS=1 \
    check "MPICH: the same when told to try shared contexts" with_contexts 0 verify mpich 2 "$PROGRAMS/verify-mpich"
check "MPICH: fails without uet" cannot_fall_back mpich 2 "$PROGRAMS/verify-mpich"
check_hosts "MPICH: four ranks on two hosts" mpich_on_two_hosts
check_hosts "MPICH: four ranks on two hosts, 10% of packets lost" with_loss mpich_on_two_hosts
check "MPICH: IMB-MPI1" imb mpich IMB-MPI1 17 -msglog 0:18 -iter 20
check "MPICH: IMB-RMA" imb mpich IMB-RMA 19 -msglog 0:14 -iter 10

compile_mpi verify-openmpi5 mpi/verify.c "$OPENMPI5"
for launcher in openmpi5 openmpi5_btl; do
    check "$launcher: messages, collectives and windows" on_foreign_site verify $launcher 2 "$PROGRAMS/verify-openmpi5"
    check "$launcher: fails without uet" cannot_fall_back $launcher 2 "$PROGRAMS/verify-openmpi5"
done
check "openmpi5: the same with three contexts" \
    with_contexts 3 verify openmpi5 2 --mca mtl_ofi_enable_sep 1 --mca btl_ofi_num_contexts_per_module 3 "$PROGRAMS/verify-openmpi5"
check "openmpi5_btl: the same without scalable endpoints" \
    with_contexts 0 verify openmpi5_btl 2 --mca btl_ofi_disable_sep 1 "$PROGRAMS/verify-openmpi5"
check_hosts "openmpi5: four ranks on two hosts" openmpi_on_two_hosts openmpi5 "$PROGRAMS/verify-openmpi5"

verify_intelmpi=(env LD_PRELOAD="$INTELMPI/lib/libmpi.so.12" "$PROGRAMS/verify-mpich")
check "Intel MPI: messages, collectives and windows" on_foreign_site verify intelmpi 2 "${verify_intelmpi[@]}"
check_hosts "Intel MPI: four ranks on two hosts" intelmpi_on_two_hosts "${verify_intelmpi[@]}"
check "Intel MPI: IMB-MPI1" imb intelmpi IMB-MPI1 17 -msglog 0:18 -iter 20
check "Intel MPI: fails without uet" cannot_fall_back intelmpi 2 "$INTELMPI/bin/IMB-MPI1" PingPong -msglog 0:1
