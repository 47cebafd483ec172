# shellcheck shell=bash
# Debian's Slurm on hosts a and b. Its programs, settings and users exist only inside the namespaces.

declare -A USER_IDS=([alice]=61001 [bob]=61002)

# Installing the packages would add users and enable services.
need_slurm() {
    cached slurm unpack_apt "munge slurmctld slurmd slurm-client"
}

# configure_slurm FOLDER: the folder has the prolog, the task prolog and the epilog.
configure_slurm() {
    local user program
    overlay /usr "$UET_TEST_CACHE/slurm/usr" && overlay /etc || return
    # Debian 12 makes these links at installation.
    for program in /usr/sbin/slurm{ctld,d,stepd}; do
        [[ -e $program ]] || ln -s "$program-wlm" "$program"
    done
    # The overlay hides what was mounted below /etc.
    cp --remove-destination /run/hosts /etc/hosts
    for user in "${!USER_IDS[@]}"; do
        sed -i "/^$user:/d; 1a $user:x:${USER_IDS[$user]}:${USER_IDS[$user]}::/run/home/$user:/bin/sh" /etc/passwd
        sed -i "/^$user:/d; 1a $user:x:${USER_IDS[$user]}:" /etc/group
        install -d -m 700 -o "${USER_IDS[$user]}" "/run/home/$user"
    done
    chmod 1777 "$TMPDIR"
    mkdir -p /run/{munge,uet,slurm/{state,a,b}}
    unset "${!SLURM_@}"
    export SLURM_CONF=/run/slurm/slurm.conf
    # Control groups would be the machine's own. No plugin here uses them, and version 1 starts without any.
    echo CgroupPlugin=cgroup/v1 >/run/slurm/cgroup.conf
    cat >"$SLURM_CONF" <<END
Prolog=$1/slurm-prolog
TaskProlog=$1/slurm-task-prolog
Epilog=$1/slurm-epilog
PrologFlags=Alloc

ClusterName=uet
SlurmctldHost=a($HOST_A)
SlurmUser=root
StateSaveLocation=/run/slurm/state
SlurmctldPidFile=/run/slurm/slurmctld.pid
SlurmdPidFile=/run/slurm/%n.pid
SlurmdSpoolDir=/run/slurm/%n
TmpFS=/run/slurm/%n
MailProg=/bin/true
MpiDefault=pmix
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=a,b CPUs=8
PartitionName=all Nodes=a,b Default=YES
END
}

# The daemons end with the namespaces.
start_slurm() {
    local host
    mungekey --keyfile /run/munge/key
    munged --foreground --key-file /run/munge/key --seed-file /run/munge/seed 2>munged.log &
    await 10 test -S /run/munge/munge.socket.2
    slurmctld -D &>slurmctld.log &
    for host in a b; do
        # Each node sees its own daemon at the usual path.
        on $host unshare --uts sh -ec "hostname $host; mount --bind /run/$host /run/uet; exec slurmd -D" \
            &>slurmd-$host.log &
    done
    await 60 nodes_are_idle
}

nodes_are_idle() {
    [[ $(within 20 sinfo --noheader --format '%D %t') == '2 idle' ]]
}

# as USER COMMAND...
as() {
    within 120 setpriv --reuid "$1" --regid "${USER_IDS[$1]}" --clear-groups \
        env -C "/run/home/$1" HOME="/run/home/$1" "${@:2}"
}
