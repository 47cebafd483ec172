//! `uetctl decode` on captures that are built here, byte by byte.

use std::io::Write;
use std::process::{Command, Stdio};

use etherparse::{PacketBuilder, VlanId};
use serde_json::{Value, json};

const ETHERNET: u32 = 1;
const MICROSECONDS: u32 = 0xA1B2_C3D4;
const NANOSECONDS: u32 = 0xA1B2_3C4D;
const ACK: [u8; 12] = [0x38, 0, 0, 0, 0, 0, 0, 9, 0, 2, 0, 1];

/// A one-packet tagged send of job 0x123456, on a RUD PDC.
fn request(psn: u8, payload: u8) -> Vec<u8> {
    let pds = [0x11, 0x80, 0, 0, 0, 0, 0, psn, 0, 1, 0, 2];
    let start = [0x09, 0x0B, 0, 7, 0, 0x12, 0x34, 0x56, 0, 3, 0, 4];
    [
        &pds[..],
        &start,
        &[0; 31],
        &[payload],
        &vec![0xEE; payload.into()],
    ]
    .concat()
}

macro_rules! udp {
    ($builder:expr, $port:expr, $payload:expr) => {{
        let mut frame = Vec::new();
        $builder
            .udp(50000, $port)
            .write(&mut frame, $payload)
            .unwrap();
        frame
    }};
}

fn ethernet(port: u16, payload: &[u8]) -> Vec<u8> {
    udp!(
        PacketBuilder::ethernet2([1; 6], [2; 6]).ipv4([10, 0, 0, 1], [10, 0, 0, 2], 64),
        port,
        payload
    )
}

/// Writes a word in one byte order.
type Order = fn(u32) -> [u8; 4];

fn halves(order: Order, first: u32, second: u32) -> u32 {
    if order(1)[0] == 1 {
        second << 16 | first
    } else {
        first << 16 | second
    }
}

fn pcap(order: Order, magic: u32, link: u32, frames: &[Vec<u8>]) -> Vec<u8> {
    let mut file = [magic, halves(order, 2, 4), 0, 0, 65535, link]
        .map(order)
        .concat();
    for frame in frames {
        file.extend([7, 500, frame.len() as u32, 9000].map(order).concat());
        file.extend(frame);
    }
    file
}

/// Each frame comes with the number of its interface; only interface 0 exists.
fn pcapng(order: Order, frames: &[(u32, Vec<u8>)]) -> Vec<u8> {
    let block = |kind: u32, words: &[u32], data: &[u8]| {
        let mut body: Vec<u8> = words
            .iter()
            .copied()
            .flat_map(order)
            .chain(data.iter().copied())
            .collect();
        body.resize(body.len().next_multiple_of(4), 0);
        let length = order(body.len() as u32 + 12);
        [&order(kind)[..], &length, &body, &length].concat()
    };
    let mut file = block(
        0x0A0D_0D0A,
        &[0x1A2B_3C4D, halves(order, 1, 0), !0, !0],
        &[],
    );
    let nanosecond_option = [halves(order, ETHERNET, 0), 0, halves(order, 9, 1)];
    file.extend(block(1, &nanosecond_option, &[9, 0, 0, 0, 0, 0, 0, 0]));
    for (interface, frame) in frames {
        let length = frame.len() as u32;
        file.extend(block(
            6,
            &[*interface, 0, 2_000_000_500, length, length],
            frame,
        ));
    }
    file
}

struct Decoded {
    lines: Vec<Value>,
    errors: String,
    status: Option<i32>,
}

fn decode(file: &[u8]) -> Decoded {
    let mut child = Command::new(env!("CARGO_BIN_EXE_uetctl"))
        .args(["decode", "--json", "-"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        // It may stop reading at the first bytes.
        scope.spawn(move || input.write_all(file).ok());
        child.wait_with_output().unwrap()
    });
    let text = String::from_utf8(output.stdout).unwrap();
    Decoded {
        lines: text
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect(),
        errors: String::from_utf8(output.stderr).unwrap(),
        status: output.status.code(),
    }
}

impl Decoded {
    fn column(&self, name: &str) -> Value {
        self.lines.iter().map(|line| line[name].clone()).collect()
    }

    /// The one line of a capture that holds `request(5, 8)`.
    fn the_request(&self) -> &Value {
        assert_eq!(
            (self.status, self.lines.len()),
            (Some(0), 1),
            "{}",
            self.errors
        );
        let line = &self.lines[0];
        assert_eq!(
            json!([line["type"], line["psn"], line["opcode"], line["job"]]),
            json!(["RUD_REQ", 5, "TAGGED_SEND", 0x12_3456])
        );
        line
    }
}

fn plain(frames: &[Vec<u8>]) -> Vec<u8> {
    pcap(u32::to_le_bytes, MICROSECONDS, ETHERNET, frames)
}

#[test]
fn reads_both_formats_byte_orders_and_clocks() {
    let frame = ethernet(4793, &request(5, 8));
    for order in [u32::to_le_bytes, u32::to_be_bytes] {
        for (file, time) in [
            (
                pcap(order, MICROSECONDS, ETHERNET, std::slice::from_ref(&frame)),
                "7.000500000",
            ),
            (
                pcap(order, NANOSECONDS, ETHERNET, std::slice::from_ref(&frame)),
                "7.000000500",
            ),
            (pcapng(order, &[(0, frame.clone())]), "2.000000500"),
        ] {
            assert_eq!(decode(&file).the_request()["time"], time);
        }
    }
}

#[test]
fn reads_every_link_type() {
    let (packet, vlan) = (request(5, 8), VlanId::try_new(7).unwrap());
    let ipv6 = udp!(
        PacketBuilder::ipv6([0xFD; 16], [0xFE; 16], 64),
        4793,
        &packet
    );
    let tagged = PacketBuilder::ethernet2([1; 6], [2; 6])
        .double_vlan(vlan, vlan)
        .ipv6([0xFD; 16], [0xFE; 16], 64);
    for (link, frame) in [
        (ETHERNET, udp!(tagged, 4793, &packet)),
        (113, [&[0; 14][..], &[0x86, 0xDD], &ipv6].concat()),
        (276, [&[0x86, 0xDD][..], &[0; 18], &ipv6].concat()),
        (0, [&[30, 0, 0, 0][..], &ipv6].concat()),
        (101, ipv6),
    ] {
        let decoded = decode(&pcap(u32::to_le_bytes, MICROSECONDS, link, &[frame]));
        assert_eq!(
            decoded.the_request()["source"],
            "[fdfd:fdfd:fdfd:fdfd:fdfd:fdfd:fdfd:fdfd]:50000"
        );
    }
}

#[test]
fn a_frame_cut_anywhere_is_reported_and_the_rest_decode() {
    let (frame, headers) = (ethernet(4793, &request(5, 8)), 14 + 20 + 8 + 12 + 44);
    let cuts: Vec<_> = (0..=frame.len())
        .map(|length| frame[..length].to_vec())
        .collect();
    let decoded = decode(&plain(&cuts));
    assert_eq!((decoded.status, decoded.lines.len()), (Some(1), cuts.len()));
    for (length, line) in decoded.lines.iter().enumerate() {
        assert_eq!(line["error"].is_string(), length < headers, "{line}");
    }
    assert_eq!(decoded.lines[headers]["captured"], 56);
    assert_eq!(decoded.lines[headers]["bytes"], 64);
    assert!(
        decoded
            .errors
            .contains(&format!("{headers} of {} frames", cuts.len()))
    );
}

#[test]
fn a_bad_block_or_packet_spoils_only_itself() {
    let good = ethernet(4793, &request(5, 8));
    let frames = [
        (3, good.clone()),
        (0, ethernet(4793, &[0xFF; 20])),
        (0, good),
    ];
    let decoded = decode(&pcapng(u32::to_le_bytes, &frames));
    assert_eq!(decoded.column("psn"), json!([null, null, 5]));
    assert!(
        decoded.lines[..2]
            .iter()
            .all(|line| line["error"].is_string())
    );
}

#[test]
fn a_cut_off_file_gives_its_whole_frames_and_an_error() {
    let frame = ethernet(4793, &request(5, 8));
    for file in [
        plain(&[frame.clone(), frame.clone()]),
        pcapng(u32::to_be_bytes, &[(0, frame.clone()), (0, frame)]),
    ] {
        let decoded = decode(&file[..file.len() - 9]);
        assert_eq!((decoded.status, decoded.lines.len()), (Some(1), 1));
        assert!(decoded.errors.contains("cut off"), "{}", decoded.errors);
    }
    for other in [&b""[..], b"this is plain text, not a capture"] {
        assert!(decode(other).errors.contains("not a pcap"));
    }
}

#[test]
fn other_ports_count_only_if_the_bytes_look_like_uet() {
    let frames = [
        ethernet(53, &request(4, 8)),
        ethernet(40000, b"hello, this is text"),
        ethernet(40000, &request(5, 8)),
    ];
    let decoded = decode(&plain(&frames));
    assert_eq!(decoded.the_request()["frame"], 3);
    assert!(decoded.errors.contains("skipped 2 of 3"));
}

#[test]
fn an_offloaded_burst_is_split_into_its_packets() {
    let long = [
        request(1, 100),
        request(2, 100),
        request(3, 100),
        ACK.to_vec(),
    ]
    .concat();
    let short = [request(4, 8), ACK.to_vec()].concat();
    let decoded = decode(&plain(&[ethernet(4793, &long), ethernet(4793, &short)]));
    assert_eq!(decoded.column("psn"), json!([1, 2, 3, 9, 4, 9]));
    assert_eq!(decoded.column("bytes"), json!([156, 156, 156, 12, 64, 12]));
}

#[test]
fn damage_never_crashes_it() {
    let mut random = fastrand::Rng::with_seed(4793);
    let frame = ethernet(
        4793,
        &[request(1, 20), request(2, 20), ACK.to_vec()].concat(),
    );
    let mut damage = |mut bytes: Vec<u8>| {
        for _ in 0..3 {
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
        }
        bytes
    };
    let mut files = vec![plain(
        &(0..5000).map(|_| damage(frame.clone())).collect::<Vec<_>>(),
    )];
    files.extend((0..100).map(|_| damage(pcapng(u32::to_le_bytes, &[(0, ACK.to_vec())]))));
    for file in files {
        let decoded = decode(&file);
        assert!(matches!(decoded.status, Some(0 | 1)), "{}", decoded.errors);
    }
}
