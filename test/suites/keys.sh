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

check "key new" new
check "key derive" derive
check "key rotate" rotate
check "a key file that is open to others, missing or damaged is refused" bad_files
if has_other_users; then
    check "root gives a key to a user, and replacing one keeps its owner" owners
else
    skip "keys of other users" "it needs network namespaces and other users; run as root"
fi
