#!/usr/bin/env bash
# Two users' jobs under Slurm, on shared NICs with TSS, with the prolog and epilog that `make install` installs.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../slurm/cluster.sh
source "$ROOT/test/slurm/cluster.sh"

need_build_tools
need_system_openmpi
need_apt make autoconf automake jq
need_slurm
isolate "$@"

PREFIX=/run/prefix
SITE_KEY=/run/site.key
umask 022
if ! has_other_users || ! configure_slurm $PREFIX/libexec/uet; then
    skip "Slurm" "it needs network namespaces, overlayfs and other users; run as root"
    exit
fi
compile_mpi verify mpi/verify.c
compile region slurm/region.c -I../prov/include -lfabric
install -D -t $PREFIX/bin "$PROGRAMS"/{verify,region}
PATH=$PREFIX/bin:$PATH

# The two targets install what is already built.
install_uet() {
    cp "$ROOT"/{Cargo.toml,Makefile.am,configure.ac} .
    ln -s "$ROOT"/{docs,hw,packaging,prov} .
    autoreconf -i
    CARGO_TARGET_DIR=$TARGET ./configure --prefix=$PREFIX
    make install-exec-local install-data-local
}

start_cluster() {
    local host
    install_uet
    uetctl key new $SITE_KEY
    for host in a b; do
        start_nicd $host env FI_UET_PROTECTION=tss FI_UET_KEY_FILE=$SITE_KEY
    done
    start_slurm
}

# grants a|b: prints the job and user of each.
grants() {
    uetctl job --socket "/run/$1/nicd.sock" list --json | jq -r '"\(.job):\(.user)"' | sort | xargs
}

# grants_are TEXT
grants_are() {
    [[ $(grants a) == "$1" && $(grants b) == "$1" ]]
}

job_of() {
    squeue --noheader --user "$1" --format %i
}

allocate() {
    local user
    grants_are ''
    for user in alice bob; do
        as $user salloc --no-shell --nodes 2 --ntasks 4
    done
    await 30 grants_are "$(job_of alice):${USER_IDS[alice]} $(job_of bob):${USER_IDS[bob]}"
}

# step USER SRUN_ARGUMENT...: a step of that user's job.
step() {
    as "$1" env -u FI_PROVIDER_PATH uetctl run -- srun --jobid "$(job_of "$1")" --overlap "${@:2}"
}

mpi_jobs() {
    local user host bytes
    # A rank that asks for TSS is refused by a daemon without it.
    export FI_UET_PROTECTION=tss
    step alice --nodes 2 --ntasks 4 --distribution cyclic verify >alice.out &
    step bob --nodes 2 --ntasks 4 --distribution cyclic verify >bob.out
    wait $!
    for user in alice bob; do
        expect '^verified [1-9][0-9]* bytes' $user.out
    done
    bytes=$(awk '/^verified/ { sum += $2 } END { print sum }' alice.out bob.out)
    for host in a b; do
        (($(nic_count $host udp_rx_bytes) >= bytes / 4))
        (($(nic_count $host drop_auth) + $(nic_count $host drop_binding) + $(nic_count $host refusals) == 0))
    done
}

# mark USER HOST PLACE SETTING...: a process of that user's job writes to Alice's row on host b.
mark() {
    step "$1" --nodes 1 --ntasks 1 --nodelist "$2" env "${@:4}" region mark "$TMPDIR/row" "$3"
}

# turned_away PATTERN HOST PLACE SETTING...
turned_away() {
    must_fail mark bob "${@:2}" FI_LOG_LEVEL=warn 2>errors
    grep -v :core: errors
    expect "$1" errors
}

# fails_authentication PLACE SETTING...
fails_authentication() {
    local before
    before=$(nic_count b drop_auth)
    turned_away 'fi_write: .*no answer' a "$@" FI_UET_TIMEOUT=1
    (($(nic_count b drop_auth) > before))
}

# crc32c TEXT
crc32c() {
    local crc=0xFFFFFFFF byte
    for byte in $(printf %s "$1" | od -An -v -tu1); do
        ((crc ^= byte))
        for _ in {1..8}; do
            crc=$((crc >> 1 ^ (crc & 1) * 0x82F63B78))
        done
    done
    printf %08x $((crc ^ 0xFFFFFFFF))
}

# relabel FILE JOB: makes a job's key file claim another job.
relabel() {
    local format key
    read -r format _ key _ <"$1"
    echo "$format job=$2 $key $(crc32c "$format job=$2 $key")" >"$1"
}

jobs_are_apart() {
    local hers user host
    local tss=(FI_UET_DEVICE=embedded FI_UET_PROTECTION=tss FI_UET_KEY_FILE=job.key)
    hers=$(job_of alice)
    for user in alice bob; do
        uetctl key derive $SITE_KEY /run/home/$user/job.key --job "$(job_of $user)" --user $user
    done
    mkfifo input
    step alice --nodes 1 --ntasks 1 --nodelist b region expose "$TMPDIR/row" <input >row &
    exec 3>input
    await 30 test -s "$TMPDIR/row"

    # Her own job gets there by both ways.
    mark alice a 0
    mark alice a 1 "${tss[@]}"

    for host in a b; do
        turned_away "uetctl job add $hers" $host 2 FI_UET_JOB_ID="$hers"
        turned_away 'fi_write: .*the target (does not know this job ID|has no process .* in this job)' $host 3
    done
    fails_authentication 4 FI_UET_DEVICE=embedded FI_UET_JOB_ID="$hers"
    turned_away 'fi_write: .*does not know this job ID' a 5 "${tss[@]}"
    turned_away "no key for job $hers" a 6 "${tss[@]}" FI_UET_JOB_ID="$hers"
    relabel /run/home/bob/job.key "$hers"
    fails_authentication 7 "${tss[@]}" FI_UET_JOB_ID="$hers"

    exec 3>&-
    wait $!
    expect '^xx\.{6}$' row
}

epilog() {
    local his
    his=$(job_of bob)
    as alice scancel "$(job_of alice)"
    await 30 grants_are "$his:${USER_IDS[bob]}"
    as bob scancel "$his"
    await 30 grants_are ''
    await 30 nodes_are_idle
}

check "Slurm starts on two hosts, with uet installed" start_cluster
check "the prolog grants each job to its user, on both hosts" allocate
check "two users' MPI jobs verify their data at the same time" mpi_jobs
check "one job cannot reach the other, through the daemon or over the wire" jobs_are_apart
check "the epilog removes each job's grants, and drains no node" epilog
