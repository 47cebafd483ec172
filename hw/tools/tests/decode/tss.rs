//! Captures of packets under TSS.

use std::io::Write;

use serde_json::json;
use tempfile::NamedTempFile;
use uet_regmap::ids::JobId;
use uet_tss::file::text;
use uet_tss::{KeySet, Keyring, Scope, Sealer};
use uet_wire::Flow;

use crate::{ACK, Decoded, decode, decode_with, ethernet, plain, request};

const JOB: JobId = JobId(0x12_3456);
const PORT: u16 = 40000;
/// Epoch 7, and the last counter before a rekey.
const FIRST_TSC: u64 = 7 << 48 | 0xFF_FFFF;

fn site() -> Keyring {
    Keyring::of(Scope::Site, KeySet::random().unwrap())
}

/// One frame with all the packets, as a capture sees a burst.
fn sealed(keyring: &Keyring, packets: &[Vec<u8>]) -> Vec<u8> {
    let flow = Flow {
        source: ([10, 0, 0, 1], 50000).into(),
        destination: ([10, 0, 0, 2], PORT).into(),
    };
    let mut sealer = Sealer::starting_at(keyring.clone().into(), 0xABCD, FIRST_TSC);
    let mut burst = Vec::new();
    for packet in packets {
        let mut packet = [&[0; 16][..], packet, &[0; 16]].concat();
        sealer.seal(&flow, JOB, &mut packet, usize::MAX).unwrap();
        burst.extend(packet);
    }
    ethernet(PORT, &burst)
}

fn decode_by(keyring: &Keyring, frames: &[Vec<u8>]) -> Decoded {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text::format(keyring).as_bytes()).unwrap();
    decode_with(&["--key", file.path().to_str().unwrap()], &plain(frames))
}

fn job_key(site: &Keyring, job: JobId) -> Keyring {
    let keys = site.get(Scope::Site).unwrap().for_job(job).unwrap();
    Keyring::of(Scope::Job(job), keys)
}

#[test]
fn without_a_key_only_the_tss_header_is_shown() {
    let decoded = decode(&plain(&[sealed(&site(), &[request(5, 8)])]));
    let expected = json!({
        "frame": 1, "time": "7.000500000", "source": "10.0.0.1:50000",
        "destination": "10.0.0.2:40000", "type": "TSS", "tss_job": JOB.0, "an": 0, "ssi": "0xabcd",
        "epoch": 7, "counter": 0xFF_FFFF, "tss": "encrypted", "bytes": 96,
    });
    assert_eq!((decoded.status, decoded.lines), (Some(0), vec![expected]));
    assert!(decoded.errors.contains("encrypted: --key FILE"));
}

#[test]
fn a_site_or_job_key_shows_the_headers_and_no_payload() {
    let site = site();
    let frame = sealed(&site, &[request(5, 8)]);
    let unprotected = decode(&plain(&[ethernet(PORT, &request(5, 8))]));
    for keyring in [job_key(&site, JOB), site] {
        let mut line = (decode_by(&keyring, std::slice::from_ref(&frame)).the_request()).clone();
        assert_eq!(line["tss"], "authentic");
        line["bytes"] = 64.into();
        let added = ["tss_job", "an", "ssi", "epoch", "counter", "tss"];
        (line.as_object_mut().unwrap()).retain(|name, _| !added.contains(&name.as_str()));
        assert_eq!(&line, unprotected.the_request());
    }
}

#[test]
fn a_burst_is_split_with_or_without_a_key() {
    let site = site();
    let frames = [
        sealed(&site, &[request(1, 100), request(2, 100), ACK.to_vec()]),
        sealed(&site, &[request(4, 8), ACK.to_vec()]),
    ];
    let opened = decode_by(&site, &frames);
    assert_eq!(opened.column("psn"), json!([1, 2, 9, 4, 9]));
    for decoded in [opened, decode(&plain(&frames))] {
        assert_eq!(decoded.column("bytes"), json!([188, 188, 44, 96, 44]));
    }
}

#[test]
fn a_wrong_tag_spoils_only_its_own_packet() {
    let keyring = site();
    let mut frame = sealed(&keyring, &[request(1, 8), request(2, 8), request(3, 8)]);
    let in_second = frame.len() - 96 - 20;
    frame[in_second] ^= 1;
    let decoded = decode_by(&keyring, &[frame, sealed(&site(), &[request(4, 8)])]);
    let verdicts = json!(["authentic", "failed", "authentic", "failed"]);
    assert_eq!((decoded.status, decoded.column("tss")), (Some(1), verdicts));
    assert_eq!(decoded.column("psn"), json!([1, null, 3, null]));
    assert!(
        decoded.lines[1]["error"]
            .to_string()
            .contains("tag is wrong")
    );
}

#[test]
fn another_jobs_packet_or_a_short_capture_is_no_failure() {
    let site = site();
    let frame = sealed(&site, &[request(5, 8)]);
    for (keyring, captured, cause) in [
        (job_key(&site, JobId(1)), frame.len(), "lacks their job"),
        (site, frame.len() - 1, "only their start was captured"),
    ] {
        let decoded = decode_by(&keyring, &[frame[..captured].to_vec()]);
        assert_eq!(decoded.column("tss"), json!(["encrypted"]));
        assert_eq!(decoded.status, Some(0));
        assert!(decoded.errors.contains(cause), "{}", decoded.errors);
    }
}

#[test]
fn a_packet_that_is_too_short_for_tss_is_reported() {
    let frames: Vec<_> = (2..32).map(|it| ethernet(4793, &vec![0x0C; it])).collect();
    let decoded = decode_by(&site(), &frames);
    assert_eq!((decoded.status, decoded.lines.len()), (Some(1), 30));
    assert!(decoded.lines.iter().all(|line| line["error"].is_string()));
}
