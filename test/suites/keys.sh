#!/usr/bin/env bash
# uetctl key, and the tools and the daemon's service under TSS.
# shellcheck source=../lib.sh
source "$(dirname "$0")/../lib.sh"
# shellcheck source=../lib/uetctl.sh
source "$ROOT/test/lib/uetctl.sh"

need_apt libfabric-bin tcpdump jq
isolate "$@"

PATH=$TARGET/release:$PATH
export FI_UET_IFACE=lo
ALICE=61001
DAEMON=61003

# mode_is FILE MODE [USER:GROUP]
mode_is() {
    [[ $(stat -c '%a %u:%g' "$1") == "$2 ${3:-$(id -u):$(id -g)}" ]] || die "$(stat -c '%n is %a %u:%g' "$1")"
}

# shows_no_key FILE...
shows_no_key() {
    must_fail grep -Ei '[0-9a-f]{20}' "$@"
}

no_temporary_file() {
    [[ -z $(find . -name '.uet-key-*') ]]
}

# states FILE: prints each key's generation and state.
states() {
    uetctl key show --json "$1" | jq -r '"\(.generation):\(.state)"' | xargs
}

# same_keys FILE FILE [OPTION...]
same_keys() {
    [[ $(uetctl key show "$1" "${@:3}") == "$(uetctl key show "$2")" ]]
}

new() {
    # shellcheck disable=SC2016 # It must stay text.
    local odd='it'\''s $(touch ran)' mask
    for mask in 000 777; do
        (umask $mask && uetctl key new $mask.key) >output
        mode_is $mask.key 600
        (($(wc -l <$mask.key) == 1))
    done
    must_fail same_keys 000.key 777.key
    uetctl key new "$odd" >output
    # shellcheck disable=SC2016
    [[ $(sh -c "$(tail -n 1 output)"'; echo "$FI_UET_PROTECTION $FI_UET_KEY_FILE"') == "tss $(pwd -P)/$odd" ]]
    [[ ! -e ran ]]
    shows_no_key output

    echo precious >notes
    ln -s elsewhere dangling
    refuses '"notes" exists, and is left as it is' key new notes
    refuses '"dangling" exists' key new dangling
    refuses 'cannot write "absent/key": No such file' key new absent/key
    [[ $(<notes) == precious && ! -e elsewhere ]]
    no_temporary_file
}

derive() {
    uetctl key new site
    uetctl key derive site one --job 7 | tee output
    uetctl key derive site two --job 0x10,7 --job 7 | tee -a output
    mode_is one 600
    uetctl key show --json two | tee -a output >shown
    holds shown 'map(.job) == [16, 7] and (map(.fingerprint) | unique | length) == 2'
    same_keys site one --job 7
    same_keys two one --job 7
    shows_no_key output

    cp -p site site.before
    echo precious >notes
    chmod 600 notes
    ln -s one link
    refuses 'holds only job keys' key derive one other --job 7
    refuses 'no key for job 8' key show one --job 8
    refuses 'a job ID is 0 to 16777215' key derive site other --job 16777216
    refuses 'no user is called no-such' key derive site other --job 7 --user no-such
    refuses '4096 jobs at most' key derive site other --job "$(seq -s, 4097)"
    refuses 'exists.*add --replace' key derive site one --job 8
    refuses 'holds a site key, which would be lost' key derive site site --job 7 --replace
    refuses 'replaces only a file of job keys' key derive site notes --job 7 --replace
    refuses 'is a symbolic link' key derive site link --job 8 --replace
    cmp site site.before
    [[ $(<notes) == precious && ! -e other ]]

    uetctl key rotate site
    must_fail same_keys site one --job 7
    uetctl key derive site one --job 7 --replace
    same_keys site one --job 7
    uetctl key derive site other --job 7 --replace
    cmp one other
    no_temporary_file
}

rotate() {
    local step expected=('0:current 1:next' '1:current 0:previous' 1:current)
    mkdir real
    uetctl key new real/site
    chmod 400 real/site
    ln -s real/site link
    for step in 1 2 3; do
        uetctl key rotate link | tee output
        expect "^Step $step of 3" output
        expect 'derive each job' output
        shows_no_key output
        [[ -L link && $(states real/site) == "${expected[step - 1]}" ]]
        mode_is real/site 400
    done
    uetctl key rotate link
    uetctl key rotate --json --all --pause 0.01 link >steps
    holds steps '. == [{step: 2, generation: 2}, {step: 3, generation: 2}]'

    cp -p real/site before
    uetctl key derive link job --job 7
    (umask 077 && cat real/site job >mixed)
    refuses 'holds job keys.*derive --replace' key rotate job
    refuses 'holds job keys' key rotate mixed
    must_fail flock real/site uetctl key rotate link 2>errors
    expect 'another process is rotating' errors
    (trap '' XFSZ && ulimit -f 0 && must_fail uetctl key rotate link) 2>&1 | cat >errors
    expect 'cannot write .*File too large' errors
    cmp real/site before
    no_temporary_file
}

bad_files() {
    local command
    uetctl key new good
    install -m 640 good open
    (umask 077 && sed 's/ 0:./ 0:/' good >damaged)
    for command in 'key show' 'key rotate' 'key derive --job 7' 'decode - --key'; do
        local target=()
        [[ $command != *derive* ]] || target=(job)
        # shellcheck disable=SC2086 # The command is several words.
        {
            refuses 'other users can read it; run .chmod 600' $command open "${target[@]}"
            refuses 'uetctl key new' $command absent "${target[@]}"
            refuses 'line 1 is damaged' $command damaged "${target[@]}"
        }
        shows_no_key errors
    done
}

# as_user ID [SETPRIV_OPTION...] COMMAND...
as_user() {
    setpriv --reuid "$1" --regid "$1" --clear-groups "${@:2}"
}

# Other users may be unable to enter the checkout.
enter_public_folder() {
    install -D -t /run/bin "$TARGET"/release/{uetctl,uet-nicd}
    PATH=/run/bin:$PATH
    cd "$(mktemp -d -p /run)"
    chmod 755 . /run/bin
}

owners() {
    enter_public_folder
    install -d -o $ALICE home
    uetctl key new site
    uetctl key derive site home/job --job 7 --user $ALICE
    mode_is home/job 600 $ALICE:0
    as_user $ALICE uetctl key show home/job
    uetctl key derive site home/job --job 8 --replace
    mode_is home/job 600 $ALICE:0

    as_user $ALICE uetctl key new home/site
    uetctl key rotate home/site
    mode_is home/site 600 $ALICE:$ALICE
    must_fail as_user $ALICE uetctl key derive home/site home/gift --job 7 --user root 2>errors
    expect 'only root can give' errors
    [[ ! -e home/gift ]]
    no_temporary_file
}

use_key() {
    export FI_UET_PROTECTION=tss FI_UET_KEY_FILE=$PWD/$1
}

make_keys() {
    uetctl key new site
    uetctl key new foreign
    uetctl key derive site job --job 4242
}

selftest() {
    local key
    make_keys
    for key in site job; do
        use_key $key
        FI_UET_LINKS=udp FI_UET_PCAP=$key.pcap within 60 uetctl selftest --json >stages
        holds stages 'all(.ok) and any(.stage == "keys")'
        uetctl decode --json --key site $key.pcap >packets
        holds packets 'length > 10 and all(.tss == "authentic")'
    done
    holds packets 'all(.tss_job == 4242)'
    FI_UET_KEY_FILE='' refuses 'tss needs FI_UET_KEY_FILE' selftest
}

# warns PATTERN [OPTION...]
warns() {
    within 20 uetctl info "${@:2}" >report
    expect "no domain will open: .*$1" report
}

info() {
    make_keys
    use_key site
    within 20 uetctl info --json >report
    holds report 'first | (.device.capabilities | index("TSS")) and all(.warnings[]; contains("no domain") | not)'
    FI_UET_KEY_FILE='' warns 'tss needs FI_UET_KEY_FILE'
    FI_UET_PROTECTION='' warns 'nothing would be encrypted'
    FI_UET_KEY_FILE=absent warns 'No such file.*uetctl key new'
    chmod 644 site
    warns 'chmod 600'
}

run() {
    FI_UET_KEY_FILE=key uetctl run -- env -C / printenv FI_UET_KEY_FILE OMPI_MCA_mca_base_env_list_internal >values
    [[ $(head -n 1 values) == "$(pwd -P)/key" ]]
    expect ';FI_UET_KEY_FILE(;|$)' values
    FI_UET_KEY_FILE=key uetctl --json run --print >settings
    holds settings "first.FI_UET_KEY_FILE == \"$(pwd -P)/key\""
    must_fail uetctl run -- printenv FI_UET_KEY_FILE
}

# Two ranks' own capture, and tcpdump's, in which the kernel shows whole bursts.
captures() {
    local fields='select(.opcode and .ses_flags) | [.ssi, .counter, .psn, .opcode, .position, .bytes]'
    make_keys
    use_key job
    tcpdump -Z root -B 16384 --immediate-mode -U -i lo -w - udp >kernel.pcap 2>tcpdump.log &
    local tcpdump=$!
    await 10 grep -q listening tcpdump.log
    FI_UET_LINKS=udp FI_UET_PCAP=$PWD/nic.pcap fi_pair
    uetctl decode --json --key job nic.pcap | jq -c "$fields" | sort -u >sent
    (($(wc -l <sent) > 100))
    await 10 saw_all "$fields" --key site
    kill $tcpdump
    wait $tcpdump || true

    uetctl decode --json kernel.pcap >packets
    holds packets 'length > (map(.frame) | unique | length) and all(.tss == "encrypted" and .tss_job == 4242)'
    must_fail uetctl decode --key foreign kernel.pcap >shown
    expect 'tss=failed .*BAD: its tag is wrong' shown
    must_fail grep psn= shown
}

ping() {
    make_keys
    (use_key job && with_ping_server "$LINK" ping_under_tss)
    (with_ping_server "$LINK" ping_in_vain none)
    (FI_UET_PROTECTION=crc with_ping_server "$LINK" ping_in_vain crc)
}

ping_under_tss() {
    pings b "$HEALTHY and .tss_job == 4242"
    use_key site
    FI_UET_JOB_ID=4242 pings b "$HEALTHY"
    refuses 'no answer .* its key differs.*FI_UET_JOB_ID' ping --timeout 0.2 b
    FI_UET_PROTECTION=none refuses 'no answer .* it has FI_UET_PROTECTION=tss' ping --timeout 0.2 b
    FI_UET_KEY_FILE='' refuses 'tss needs FI_UET_KEY_FILE' ping b
    FI_UET_KEY_FILE=job FI_UET_JOB_ID=7 refuses 'the key file has no key' ping b
    export FI_UET_JOB_ID=4242
    FI_UET_KEY_FILE=foreign refuses 'its key differs: compare .uetctl key show FILE --job 4242' ping --timeout 0.2 b
    # The server follows its file.
    uetctl key derive foreign job --job 4242 --replace
    FI_UET_KEY_FILE=foreign pings b "$HEALTHY"
}

# ping_in_vain MODE
ping_in_vain() {
    use_key site
    refuses "the peer has FI_UET_PROTECTION=$1" ping --timeout 1 b
}

ping_rails() {
    make_keys
    ip link add rail type veth peer rail netns b
    trap 'ip link delete rail' EXIT
    ip address add 10.77.1.1/24 dev rail
    ip -n b address add 10.77.1.2/24 dev rail
    ip link set rail addrgenmode none up
    ip -n b link set rail addrgenmode none up
    use_key site
    (FI_UET_RAILS=rail with_ping_server "$LINK" pings b '.rails == [{address: "10.77.1.2", answers: true}]')
}

daemon() {
    make_keys
    unset FI_UET_IFACE
    start_nicd a
    start_nicd b env FI_UET_PROTECTION=tss FI_UET_KEY_FILE=site
    trap 'stop_nicd a; stop_nicd b' EXIT
    (use_key job && pings b "$HEALTHY")
    FI_UET_KEY_FILE=foreign FI_UET_PROTECTION=tss refuses 'its key differs' ping --timeout 0.2 b

    # Its clients have no key.
    export FI_UET_PROTECTION=tss FI_UET_DEVICE=/run/b/nicd.sock
    within 60 uetctl selftest
    uetctl stats --json >counts
    holds counts 'first | .drop_auth > 0 and .drop_binding == 0 and .drop_malformed == 0 and .rx_bytes > 8192'
    uetctl stats --prometheus >metrics
    expect '^uet_drop_auth_total\{.*\} [1-9]' metrics
    within 20 uetctl info >report
    must_fail grep 'no domain' report
    warns 'this device sends in clear' --device /run/a/nicd.sock
}

has_peer() {
    uetctl peers --pid "$1" | grep -E '^ *127\.0\.0\.1:[0-9]+ .* ok$'
}

running_process() {
    make_keys
    use_key job
    fi_pingpong -p uet -e rdm -I 100000000 -S 8 &
    local server=$!
    await 10 listening a 47592
    fi_pingpong -p uet -e rdm -I 100000000 -S 8 127.0.0.1 &
    # shellcheck disable=SC2064 # The processes are known by now.
    trap "kill $server $!" EXIT
    await 20 has_peer $server
    uetctl stats --json --pid $server >counts
    holds counts 'any(.rx_packets > 0) and all(.drop_auth == 0)'
}

# unit_command UNIT NAME: prints a command of the unit, which a shell reads as systemd does.
unit_command() {
    sed -n "s|@bindir@|/run/bin|; s|^$2=||p" "$ROOT/packaging/$1.service.in"
}

# The units' commands, under the user, the capability and the folders that systemd would give them.
service() {
    local reader=(--inh-caps +dac_read_search --ambient-caps +dac_read_search) step
    enter_public_folder
    install -d -m 700 private
    install -d -m 700 -o $DAEMON /run/uet-nicd-key /run/b
    uetctl key new private/site
    use_key private/site
    unset FI_UET_IFACE
    must_fail as_user $DAEMON cat private/site
    as_user $DAEMON sh -c "$(unit_command uet-nicd-key ExecStartPre)"
    setpriv --reuid $DAEMON "${reader[@]}" sh -c "exec $(unit_command uet-nicd-key ExecStart)" 2>mirror.log &
    # shellcheck disable=SC2064 # The process is known by now.
    trap "kill $!; stop_nicd b" EXIT
    await 10 test -e /run/uet-nicd-key/key
    mode_is /run/uet-nicd-key/key 600 $DAEMON:0
    expect '^EnvironmentFile=-/run/uet-nicd-key/environment$' "$ROOT/packaging/uet-nicd.service.in"
    FI_PROVIDER_PATH=/run/bin start_nicd b setpriv --reuid $DAEMON env "$(</run/uet-nicd-key/environment)"
    pings b "$HEALTHY"

    cp -p private/site old
    for step in 1 2 3; do
        uetctl key rotate private/site
        await 10 has_read_keys $step
        pings b "$HEALTHY"
    done
    FI_UET_KEY_FILE=old refuses 'its key differs' ping --timeout 0.2 b

    cp -p private/site new
    echo damage >>private/site
    await 10 grep 'the old keys stay in use.*line 2' mirror.log
    FI_UET_KEY_FILE=new pings b "$HEALTHY"
    shows_no_key mirror.log /run/nicd-b.log
}

# has_read_keys TIMES
has_read_keys() {
    (($(grep -c 'read the key file again' /run/nicd-b.log) >= $1))
}

check "key new" new
check "key derive" derive
check "key rotate" rotate
check "a key file that is open to others, missing or damaged is refused" bad_files
check "selftest under TSS" selftest
check "info warns of keys and settings that would stop a job" info
check "run gives every rank the key file's full path" run
check_hosts "ping under TSS, and with another key or mode" ping
check_hosts "ping finds rails under TSS" ping_rails
check_hosts "the tools on a shared NIC with TSS" daemon
check_hosts "peers and stats of a process under TSS" running_process
if has_other_users; then
    check "decode --key, on the NIC's capture and on tcpdump's" captures
    check "uet-nicd.service uses root's key, and follows its rotation" service
    check "root gives a key to a user, and replacing one keeps its owner" owners
else
    skip "tcpdump, the service and keys of other users" "they need network namespaces and other users; run as root"
fi
