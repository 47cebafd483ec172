//! Key files and settings that are wrong, or differ between peers.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use uet_api_tests::prelude::*;
use uet_tss::file::text;

use super::*;
use crate::cases::*;

tests! {
    a_bad_file_or_setting_is_refused_with_the_remedy,
    a_file_works_after_an_editor_has_changed_its_line_end,
    peers_that_differ_time_out_and_name_the_cause.any_link().short_timeout(),
    a_damaged_replacement_leaves_the_old_keys_in_use,
}

/// The remedy must be on stderr, with no log asked for.
#[track_caller]
fn assert_refused(error: i32, remedy: &str) {
    let (outcome, log) = process::logged(|| Domain::with_info(Setup::default().info().unwrap()));
    assert_eq!(outcome.err(), Some(error));
    assert_mentions(&log, remedy);
}

fn a_bad_file_or_setting_is_refused_with_the_remedy() {
    let good = text::format(&keys::random());
    process::set_env(keys::PROTECTION, "tss");
    process::set_env(keys::KEY_FILE, "");
    assert_refused(FI_EINVAL, "needs FI_UET_KEY_FILE; `uetctl key new FILE`");
    let file = KeyFile::with_text(good.as_bytes());
    file.choose();
    process::set_env(keys::PROTECTION, "");
    assert_refused(FI_EINVAL, "nothing would be encrypted");

    file.choose();
    for mode in [0o640, 0o604, 0o602] {
        fs::set_permissions(&file.path, Permissions::from_mode(mode)).unwrap();
        assert_refused(FI_EKEYREJECTED, "chmod 600");
    }
    for (text, remedy) in [
        ("", "holds no key; copy the file again"),
        (&good[..60], "damaged; copy the file again"),
        (&good.replace(" 0:", " 2:"), "damaged; copy the file again"),
        (
            &good.replace("key-1", "key-2"),
            "use the release that wrote it",
        ),
    ] {
        file.replace_text(text.as_bytes());
        assert_refused(FI_EKEYREJECTED, remedy);
    }
    fs::remove_file(&file.path).unwrap();
    assert_refused(FI_EKEYREJECTED, "every host needs a copy");
}

fn a_file_works_after_an_editor_has_changed_its_line_end() {
    let good = text::format(&turn_tss_on());
    for end in ["\r\n", ""] {
        let a = Node::open(&Setup::default());
        KeyFile::with_text(good.replace('\n', end).as_bytes()).choose();
        let b = Node::open(&Setup::default());
        a.meet(&b);
        a.assert_works_with(&b);
    }
}

fn peers_that_differ_time_out_and_name_the_cause() {
    let open = |protection| {
        turn_tss_on();
        process::set_env(keys::PROTECTION, protection);
        Node::open(&Setup::default())
    };
    let (memory, mut pairs) = (number(0), Vec::new());
    for links in ["shm,udp", "udp"] {
        process::set_env("FI_UET_LINKS", links);
        pairs.extend(["tss", "none", "crc"].map(|other| [open("tss"), open(other)]));
    }
    let ((), log) = process::logged(|| {
        let start = |node: &Node, peer: &Node| {
            node.learn(&peer.name());
            (
                peer.expose(&memory, KEY),
                node.write(&number(1), KEY).post(),
            )
        };
        let writes = pairs.iter().flat_map(|[a, b]| [start(a, b), start(b, a)]);
        for (_, write) in &Vec::from_iter(writes) {
            let entry = write.fails(FI_ETIMEDOUT);
            assert_mentions(&entry.sentence, "FI_UET_PROTECTION or the key differs");
        }
    });
    assert_mentions(&log, "FI_UET_PROTECTION or the key differs");
    memory.assert_zero();
    assert!(
        pairs
            .iter()
            .all(|[a, _]| a.domain.statistic("drop_auth") > 0)
    );
}

fn a_damaged_replacement_leaves_the_old_keys_in_use() {
    let (old, new) = (turn_tss_on(), keys::random());
    let (with_old, file) = (Node::open(&Setup::default()), KeyFile::of(&old));
    file.choose();
    let node = Node::open(&Setup::default());
    let ((), log) = process::logged(|| {
        file.replace_text(&text::format(&new).as_bytes()[..60]);
        wait::away_until("a warning", || {
            fs::read_to_string("/proc/self/fd/2")
                .unwrap()
                .ends_with('\n')
        });
    });
    assert_mentions(&log, "the old keys stay in use");
    assert_mentions(&log, "line 1 is damaged");
    node.meet(&with_old);
    node.assert_works_with(&with_old);

    file.replace(&new);
    let with_new = Node::open(&Setup::default());
    with_new.meet(&node);
    with_new.deliver(&node, 100);
}
