# shellcheck shell=bash
# Two hosts, a and b, joined by a veth pair. They live in namespaces that end with the script, so no
# packet leaves the machine and no process outlives the run.

HOST_A=10.77.0.1
HOST_B=10.77.0.2
LINK=uet0

# Succeeds inside the namespaces.
isolated() {
    [[ ${UET_TEST_ISOLATED:-} == yes ]]
}

# isolate "$@": starts the calling script again as host a, where nothing can be downloaded.
# If the kernel allows no namespaces, the script goes on over loopback, and `isolated` fails.
isolate() {
    if isolated; then
        make_hosts
        return
    fi
    need_apt iproute2 nftables ethtool
    local unshare=(unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc)
    ((EUID == 0)) || unshare+=(--user --map-root-user)
    if "${unshare[@]}" ip link add "$LINK" type veth 2>/dev/null; then
        UET_TEST_ISOLATED=yes exec "${unshare[@]}" bash "$0" "$@"
    fi
    [[ ${CI:-} != true ]] || die "network namespaces are not allowed here, and CI=true requires them"
    say "this user may not make network namespaces; using loopback only"
    export FI_UET_IFACE=lo
}

make_hosts() {
    # The first process of a PID namespace ignores any signal that it does not handle.
    trap 'exit 130' INT TERM
    mount -t tmpfs tmpfs /run
    mount -t tmpfs tmpfs /dev/shm
    # Launchers name their files by process id, and ids repeat between namespaces.
    export TMPDIR=/run/tmp
    mkdir "$TMPDIR"
    printf '127.0.0.1 localhost\n::1 localhost\n%s a\n%s b\n' "$HOST_A" "$HOST_B" >/run/hosts
    mount --bind /run/hosts /etc/hosts
    hostname a
    ip netns attach a $$
    ip netns add b
    ip link add "$LINK" mtu 9000 type veth peer "$LINK" mtu 9000 netns b
    ip -n a address add "$HOST_A/24" dev "$LINK"
    ip -n b address add "$HOST_B/24" dev "$LINK"
    local host
    for host in a b; do
        ip -n $host link set lo up
        # A link-local IPv6 address would appear some time later and change what fi_getinfo lists.
        ip -n $host link set "$LINK" addrgenmode none
        ip -n $host link set "$LINK" up
    done
    await 5 link_is_up a
    await 5 link_is_up b
    unset FI_UET_IFACE
}

# Succeeds inside the namespaces if processes there can take other user IDs.
has_other_users() {
    isolated && [[ $(awk '{ print $3 }' /proc/self/uid_map) != 1 ]]
}

# overlay FOLDER [ADDITIONS]: keeps all changes to a folder of the system within the namespaces.
overlay() {
    local layers=/run/overlay$1
    isolated && mkdir -p "$layers"/{upper,work} &&
        mount -t overlay overlay -o "lowerdir=${2:+$2:}$1,upperdir=$layers/upper,workdir=$layers/work" "$1"
}

link_is_up() {
    [[ $(ip -n "$1" link show "$LINK") == *"state UP"* ]]
}

# on a|b COMMAND...
on() {
    ip netns exec "$@"
}

# check_hosts NAME COMMAND...: a check that needs both hosts.
check_hosts() {
    if isolated; then
        check "$@"
    else
        skip "$1" "it needs network namespaces; run as root"
    fi
}

# listening a|b PORT: succeeds once a TCP socket listens there.
listening() {
    [[ $(on "$1" ss -Hltn "sport = :$2") ]]
}

set_mtu() {
    ip -n a link set "$LINK" mtu "$1"
    ip -n b link set "$LINK" mtu "$1"
}

# set_loss PERCENT [packets|bursts [MATCH]]: each host drops that share of what comes from the link,
# or of what also fits an nftables match.
set_loss() {
    local host offload=on
    [[ ${2:-} != packets ]] || offload=off
    for host in a b; do
        # With segmentation offload, a veth passes a whole burst as one packet, to be dropped as one.
        on $host ethtool -K "$LINK" tx-udp-segmentation $offload tso $offload >/dev/null
        on $host nft flush ruleset
        (($1 == 0)) || on $host nft "table inet loss { chain input {
            type filter hook prerouting priority 0
            iifname $LINK ${3:-} numgen random mod 100 < $1 counter drop
        }; }"
    done
}

# dropped a|b: prints how many packets set_loss has dropped there.
dropped() {
    on "$1" nft list table inet loss | sed -n 's/.*counter packets \([0-9]*\).*/\1/p'
}

# udp_counter a|b NAME: prints one of the kernel's UDP counters. A burst counts as one datagram.
udp_counter() {
    on "$1" nstat --ignore --noupdate --zeros "Udp$2" | awk '/^Udp/ { print $2 }'
}

# pair PROGRAM ARGUMENT...: runs `PROGRAM ARGUMENT... server` on b and `... client` on a, or both over loopback.
pair() {
    local there=() status=0
    ! isolated || there=(ip netns exec b)
    within 120 "${there[@]}" "$@" server >server.out &
    within 120 "$@" client >client.out || status=$?
    wait $! || status=$?
    tail server.out client.out
    return $status
}
