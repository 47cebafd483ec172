//! Key files, as tools write them and as people save them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use uet_regmap::ids::JobId;
use uet_tss::file::text::{Error, format, parse};
use uet_tss::file::{self, WatchedFile};
use uet_tss::{KeySet, Keyring, MAX_KEY_SETS, Scope};

use crate::counting_keys;

/// Users keep such files, so every later release must read this one.
const FORMAT_1: &str =
    "uet-key-1 site 0:000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f a33b7f5d\n";

fn site() -> Keyring {
    Keyring::of(Scope::Site, counting_keys())
}

fn save(path: &Path, text: &str, mode: u32) {
    fs::write(path, text).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

#[test]
fn the_format_is_one_line_that_survives_an_editor() {
    assert_eq!(*format(&site()), FORMAT_1);
    let line = FORMAT_1.trim_end();
    for text in [
        FORMAT_1.into(),
        line.into(),
        format!("{line}\r\n"),
        format!("# ours\r{line}\r"),
        format!("\u{feff}{line} \t\n\n"),
        format!("  {}  # March\n", line.replace(' ', "\u{a0}\t")),
        line.to_uppercase(),
        FORMAT_1.repeat(2),
    ] {
        assert_eq!(parse(text.as_bytes()), Ok(site()), "{text:?}");
    }
}

#[test]
fn the_keys_of_several_jobs_are_joined_as_lines() {
    let mut keys = counting_keys();
    keys.rotate().unwrap();
    let line = |job| format(&Keyring::of(Scope::Job(job), keys.for_job(job).unwrap())).to_string();
    let jobs = [JobId::FALLBACK, JobId(0)];
    let keyring = parse(jobs.map(line).concat().as_bytes()).unwrap();
    assert_eq!(keyring.default_job(), Some(jobs[0]));
    assert_eq!(
        keyring.get(Scope::Job(jobs[1])),
        keys.for_job(jobs[1]).as_ref()
    );
    assert!(!keyring.admits(JobId(1)));
    let many = String::from_iter((0..=MAX_KEY_SETS as u32).map(JobId).map(line));
    assert_eq!(parse(many.as_bytes()), Err(Error::TooMany));
}

#[test]
fn any_changed_or_missing_character_is_noticed() {
    let line = FORMAT_1.trim_end().as_bytes();
    for at in 0..line.len() {
        let mut changed = line.to_vec();
        changed[at] ^= 1;
        assert!(parse(&changed).is_err(), "{at}");
        assert!(parse(&line[..at]).is_err(), "{at}");
    }
    let newer = FORMAT_1.replace("key-1", "key-2");
    let (line, version, scope) = (2, 2, Scope::Site);
    assert_eq!(
        parse(format!("\r\n{newer}").as_bytes()),
        Err(Error::Version { line, version })
    );
    let other = format(&Keyring::of(scope, KeySet::random().unwrap()));
    let both = [FORMAT_1, &other].concat();
    assert_eq!(parse(both.as_bytes()), Err(Error::Repeated { line, scope }));
}

#[test]
fn a_refusal_gives_the_remedy_and_no_part_of_the_key() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key");
    let refuses = |path: &Path, remedy| {
        let message = file::read(path).unwrap_err().to_string();
        assert!(
            message.contains(remedy) && !message.contains("0a0b"),
            "{message}"
        );
        assert!(message.contains(path.to_str().unwrap()), "{message}");
    };
    refuses(&path, "uetctl key new");
    refuses(folder.path(), "regular file");
    for mode in [0o640, 0o604, 0o620] {
        save(&path, FORMAT_1, mode);
        refuses(&path, "chmod 600");
    }
    save(&path, &FORMAT_1.replace("1f ", "1e "), 0o600);
    refuses(&path, "copy the file again");
    save(&path, FORMAT_1, 0o400);
    assert_eq!(file::read(&path).unwrap(), site());
    assert!(!format!("{:?}", site()).contains("10, 11"));
}

#[test]
fn a_watched_file_reports_each_change_once() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("key");
    save(&path, FORMAT_1, 0o600);
    let (mut watched, keys) = WatchedFile::open(&path).unwrap();
    assert!(keys == site() && watched.poll().is_none());
    save(&path, &FORMAT_1[..50], 0o600);
    assert!(watched.poll().unwrap().is_err() && watched.poll().is_none());
    fs::remove_file(&path).unwrap();
    assert!(watched.poll().unwrap().is_err() && watched.poll().is_none());
    let next = Keyring::of(Scope::Site, KeySet::random().unwrap());
    save(&path, &format(&next), 0o600);
    assert!(watched.poll().unwrap().unwrap() == next && watched.poll().is_none());
}
