//! The headers against the frames of [`crate::vector_files`].

use serde_json::Value;

use crate::bytes;
use crate::fields::{Fields, decode};
use crate::vector_files::{fields_of, number, read};

#[test]
fn pds_vectors() {
    check("uet_pds.json");
}

#[test]
fn ses_vectors() {
    check("uet_ses.json");
}

fn check(file: &str) {
    let Some(text) = read(file) else {
        return;
    };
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

fn expected(frame: &Value) -> Fields {
    let lengths = ["pds_len", "ses_len"].map(|length| (length.into(), number(&frame[length])));
    fields_of(frame).chain(lengths).collect()
}
