//! Keys are in no output, and leave a process with its domain.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use uet_api_tests::prelude::*;
use uet_regmap::ids::JobId;
use uet_tss::{Keyring, Scope};

use super::*;
use crate::cases::*;

tests! {
    no_log_or_statistic_holds_a_key,
    no_key_is_left_in_a_process_that_has_closed_its_domains.shm_too(),
    the_key_thread_ends_with_its_domain,
}

/// Each half of a site's keys and of the default job's, in each form that a program may give it.
/// Halves, since `free` overwrites the start of a block.
pub fn secrets(site: &Keyring) -> Vec<(String, Vec<u8>)> {
    let of_site = site.get(Scope::Site).unwrap();
    let of_job = of_site.for_job(JobId::FALLBACK).unwrap();
    let mut secrets = Vec::new();
    for (owner, keys) in [("site", of_site), ("job", &of_job)] {
        for half in keys.generations().flat_map(|it| it.key.bytes().chunks(16)) {
            let hex = String::from_iter(half.iter().map(|byte| format!("{byte:02x}")));
            let list = format!("{half:?}").replace(['[', ']'], "");
            let forms = [
                ("raw", half.to_vec()),
                ("hex", hex.into()),
                ("listed", list.into()),
            ];
            secrets.extend(forms.map(|(form, bytes)| (format!("{owner} key, {form}"), bytes)));
        }
    }
    secrets
}

pub fn contains(bytes: &[u8], part: &[u8]) -> bool {
    let (haystack, needle) = (bytes.as_ptr().cast(), part.as_ptr().cast());
    // SAFETY: both are readable for their lengths.
    !unsafe { libc::memmem(haystack, bytes.len(), needle, part.len()) }.is_null()
}

fn no_log_or_statistic_holds_a_key() {
    let site = turn_tss_on();
    let settings = [
        ("FI_LOG_LEVEL", "debug"),
        ("FI_UET_STATS", "/run/statistics"),
    ];
    let log = process::printed_by(&settings, |_| {
        let (a, b) = pair();
        use_every_operation(&a, &b);
        // The message about a damaged file must not quote it.
        let text = fs::read_to_string(std::env::var(keys::KEY_FILE).unwrap()).unwrap();
        KeyFile::with_text(text.replace("site", "sight").as_bytes()).choose();
        assert!(Domain::with_info(Setup::default().info().unwrap()).is_err());
    });
    let statistics = fs::read_to_string("/run/statistics").unwrap();
    assert_mentions(&log, "line 1 is damaged");
    assert_mentions(&statistics, "drop_auth=0");
    let output = [log, statistics].concat().to_lowercase();
    for (name, secret) in secrets(&site) {
        assert!(!contains(output.as_bytes(), &secret), "{name}");
    }
}

/// Which of `secrets` are in the memory that a process can write, and where.
fn found_in(process: &Process, secrets: &[(String, Vec<u8>)]) -> Vec<String> {
    let path = |name| format!("/proc/{}/{name}", process.pid());
    let (memory, mut found) = (File::open(path("mem")).unwrap(), Vec::new());
    for line in fs::read_to_string(path("maps")).unwrap().lines() {
        let mut fields = line.split(['-', ' ']);
        let [start, end] =
            [(); 2].map(|()| u64::from_str_radix(fields.next().unwrap(), 16).unwrap());
        if !fields.next().unwrap().starts_with("rw") {
            continue;
        }
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).expect(line);
        let present = secrets
            .iter()
            .filter(|(_, secret)| contains(&bytes, secret));
        found.extend(present.map(|(name, _)| format!("{name} in {line}")));
    }
    found
}

/// The child never sees a key but through the provider.
fn no_key_is_left_in_a_process_that_has_closed_its_domains() {
    let (first, second) = (keys::random(), keys::random());
    let file = KeyFile::of(&first);
    file.choose();
    let child = Process::spawn(|parent| {
        let (a, b) = pair();
        for _ in 0..2 {
            use_every_operation(&a, &b);
            parent.announce("open");
            parent.receive_away();
        }
        drop((a, b));
        parent.announce("closed");
        parent.receive_away();
    });
    let look_for = |secrets: &[_]| {
        child.stop();
        let found = found_in(&child, secrets);
        child.signal(libc::SIGCONT);
        found
    };
    child.reached("open");
    let is_held = |keyring| !look_for(&secrets(keyring)[..1]).is_empty();
    assert!(is_held(&first));
    // The key thread reads this one.
    file.replace(&second);
    wait::away_until("the new key", || {
        std::thread::sleep(uet_tss::file::WATCH_INTERVAL);
        is_held(&second)
    });
    child.announce("go on");
    child.reached("open");
    child.announce("close");
    child.reached("closed");
    assert_eq!(
        look_for(&[secrets(&first), secrets(&second)].concat()),
        [""; 0]
    );
}

fn the_key_thread_ends_with_its_domain() {
    turn_tss_on();
    let count = || {
        let names = usage::threads()
            .into_iter()
            .map(|it| fs::read_to_string(it + "/comm"));
        names.flatten().filter(|name| name == "uet-keys\n").count()
    };
    let (a, b) = pair();
    wait::away_until("two key threads", || count() == 2);
    drop(a);
    wait::away_until("one key thread", || count() == 1);
    drop(b);
    wait::away_until("no key thread", || count() == 0);
}
