//! Frames made by XDP2, with their field values in JSON. They are not part of this repository:
//! `UET_VECTORS` names their directory.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde_json::Value;

use crate::bytes;
use crate::fields::{Fields, decode};

#[test]
fn pds_vectors() {
    check("uet_pds.json");
}

#[test]
fn ses_vectors() {
    check("uet_ses.json");
}

fn check(file: &str) {
    let Some(directory) = directory() else {
        // The test harness would hide `eprintln!`.
        let notice = format!("SKIPPED: {file}: set UET_VECTORS to the header vectors' directory\n");
        io::stderr().write_all(notice.as_bytes()).unwrap();
        return;
    };
    let path = directory.join(file);
    let text = fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let vectors: Value = serde_json::from_slice(&text).unwrap();
    // The other frames, of status "layout", have headers that are too short.
    let frames: Vec<_> = (vectors["frames"].as_array().unwrap().iter())
        .filter(|frame| frame["status"] == "agree" || frame["status"] == "meaning")
        .collect();
    assert!(!frames.is_empty(), "{file} has no usable frame");
    for frame in &frames {
        let packet = bytes(frame["udp_payload"].as_str().unwrap());
        assert_eq!(decode(&packet), Ok(expected(frame)), "{}", frame["name"]);
    }
    println!("{file}: {} frames match", frames.len());
}

/// A directory that was asked for must exist; the default need not.
fn directory() -> Option<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    match env::var_os("UET_VECTORS") {
        Some(directory) => Some(root.join(directory)),
        None => Some(root.join("../shared/vectors")).filter(|default| default.is_dir()),
    }
}

fn expected(frame: &Value) -> Fields {
    let mut fields = Fields::new();
    for length in ["pds_len", "ses_len"] {
        fields.insert(length.into(), number(&frame[length]));
    }
    for (section, values) in frame.as_object().unwrap() {
        for (name, value) in values.as_object().into_iter().flatten() {
            fields.insert(format!("{section}.{name}"), number(value));
        }
    }
    fields
}

/// Wide values are hexadecimal strings.
fn number(value: &Value) -> u128 {
    match value.as_str() {
        Some(text) => u128::from_str_radix(text.trim_start_matches("0x"), 16).unwrap(),
        None => value.as_i64().unwrap() as u128,
    }
}
