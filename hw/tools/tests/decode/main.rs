//! `uetctl decode` on captures that are built here, byte by byte.

mod tss;
mod vectors;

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
    decode_with(&[], file)
}

fn decode_with(options: &[&str], file: &[u8]) -> Decoded {
    let mut child = Command::new(env!("CARGO_BIN_EXE_uetctl"))
        .args(["decode", "--json", "-"])
        .args(options)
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

/// Decodes one packet, given in hexadecimal, to the text of all that follows its addresses.
fn fields(port: u16, hex: &str) -> String {
    let digits = hex.replace(' ', "");
    let packet: Vec<_> = (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect();
    let decoded = decode(&plain(&[ethernet(port, &packet)]));
    assert_eq!(decoded.lines.len(), 1, "{hex}: {}", decoded.errors);
    let words: Vec<_> = (decoded.lines[0].as_object().unwrap().iter())
        .skip_while(|(name, _)| *name != "type")
        .filter(|(name, _)| *name != "bytes")
        .map(|(name, value)| format!("{name}={value}").replace('"', ""))
        .collect();
    words.join(" ")
}

#[test]
fn every_pds_field_is_shown() {
    for (hex, expected) in [
        (
            "681c fffd 00000064 0001 9005  07 000102",
            "type=RUD_CC_REQ psn=100 spdcid=1 start_psn=95 pdc_info=9 pds_flags=[syn,retx,ar] \
             clear_psn=97 ccc_id=7 credit_target=258 next_header=NONE",
        ),
        (
            "4036 0002 00000064 0001 0002  00 08 0003 8000000000000005  0010 85 000020 0006",
            "type=ACK_CC psn=102 cack_psn=100 spdcid=1 dpdcid=2 pds_flags=[marked,retx] \
             request=[clear,close] sack_psn=103 sack=0x8000000000000005 mpr=8 cc_type=0 \
             service_time=16 restore_cwnd=1 rcv_cwnd_pend=5 rcvd_bytes=32 ooo_count=6 \
             next_header=NONE",
        ),
        (
            "400c 8001 00000064 0001 0002  10 08 ffff 0000000000000000  000009 000000 0006",
            "type=ACK_CC probe_opaque=32769 cack_psn=100 spdcid=1 dpdcid=2 pds_flags=[probe] \
             request=[close] sack_psn=99 mpr=8 cc_type=1 credit=9 ooo_count=6 next_header=NONE",
        ),
        (
            "4800 0000 00000064 0001 0002  20 08 0000 0000000000000001 \
             f0000000000000000000000000000001",
            "type=ACK_CCX psn=100 cack_psn=100 spdcid=1 dpdcid=2 sack_psn=100 sack=0x1 mpr=8 \
             cc_type=2 cc_state=0xf0000000000000000000000000000001 next_header=NONE",
        ),
        (
            "5010 0d 03 00000064 0001 0002 00000060",
            "type=NACK psn=100 spdcid=1 dpdcid=2 nack=ROD_OOO pds_flags=[retx] vendor_code=3 \
             payload=96",
        ),
        (
            "6028 0a 00 00000064 0000 0000 00000000  10000000000000000000000000000002",
            "type=NACK_CCX psn=100 spdcid=0 dpdcid=0 nack=NO_RESOURCE pds_flags=[marked,rudi] \
             vendor_code=0 payload=0 cc_type=1 cc_state=0x10000000000000000000000000000002",
        ),
        (
            "5ca8 0011 00000064 0001 0002 00000022",
            "type=CONTROL control=NEGOTIATION psn=100 spdcid=1 dpdcid=2 pds_flags=[ar] mode=ROD \
             probe_opaque=17 payload=34",
        ),
        (
            "4000 0000 00000064 0001 0002  1f 08 0000 0000000000000000  000009 000000 0006",
            "type=ACK_CC psn=100 cack_psn=100 spdcid=1 dpdcid=2 sack_psn=100 mpr=8 cc_type=1 \
             cc_flags=0xf credit=9 ooo_count=6 next_header=NONE",
        ),
        (
            "5200 0d 00 00000064 0001 0002 00000000  01 01 0007 09 00000a 00000020",
            "type=NACK psn=100 spdcid=1 dpdcid=2 nack=ROD_OOO vendor_code=0 payload=0 \
             next_header=RESPONSE opcode=RESPONSE version=0 job=10 result=OK list=0 message=7 \
             length=32 generation=9",
        ),
        (
            "2830 0000 00000064",
            "type=RUDI_RESP packet_id=100 pds_flags=[marked,retx] next_header=NONE",
        ),
    ] {
        assert_eq!(fields(4793, hex), expected);
    }
}

#[test]
fn every_ses_field_is_shown() {
    const TARGET: &str = "version=0 job=10 pid=3 index=4 generation=9";
    for (next, hex, expected) in [
        (
            1,
            "03 23 0008 09 00000a 0003 0004  0000000000000040  02 0b 01 00",
            format!(
                "SMALL_REQUEST opcode=ATOMIC {TARGET} ses_flags=[som,eom,dc] length=8 offset=0x40 \
                 atomic=SUM datatype=DOUBLE sem_ctrl=1"
            ),
        ),
        (
            2,
            "09 04 0008 09 00000a 0003 0004  00000000000000dd 00000005 00000000000000aa",
            format!(
                "MEDIUM_REQUEST opcode=TAGGED_SEND {TARGET} ses_flags=[hd] length=8 match=0xaa \
                 header_data=0xdd initiator=5"
            ),
        ),
        (
            2,
            "04 00 0008 09 00000a 0003 0004  0000000000000040 00000005 00000000000000aa \
             0d 09 00 00  c0000000000000000000000000000001 50000000000000000000000000000002",
            format!(
                "MEDIUM_REQUEST opcode=FETCHING_ATOMIC {TARGET} length=8 match=0xaa offset=0x40 \
                 initiator=5 atomic=CSWAP datatype=U128 sem_ctrl=0 \
                 compare=0xc0000000000000000000000000000001 swap=0x50000000000000000000000000000002"
            ),
        ),
        (
            3,
            "0b 05 0007 09 00000a 0003 0004  0000000b0000000c 00000005 00000000000000aa \
             ffffffffffffffdd 00010000",
            format!(
                "STANDARD_REQUEST opcode=DEFERRABLE_TSEND {TARGET} ses_flags=[som,hd] message=7 \
                 match=0xaa offset=0xb0000000c position=0 length=65536 initiator=5 \
                 header_data=0xffffffffffffffdd initiator_token=11 target_token=12"
            ),
        ),
        (
            3,
            "06 10 0007 09 00000a 0003 0004  0000000000000040 00000005 00000000000000aa \
             0000040000000800 00010000  00001000 02 00d00e 0000000000000050 00000000000000bb",
            format!(
                "STANDARD_REQUEST opcode=RENDEZVOUS_SEND {TARGET} ses_flags=[ie] message=7 \
                 match=0xaa offset=0x40 position=2048 length=65536 initiator=5 payload_length=1024 \
                 eager_length=4096 read_pid=13 read_index=14 read_generation=2 read_offset=0x50 \
                 read_key=0xbb"
            ),
        ),
        (
            3,
            "0c 01 0007 09 00000a 0003 0004  0000000000000000 00000005 0000000b0000000c \
             00000000000000dd 00010000",
            format!(
                "STANDARD_REQUEST opcode=DEFERRABLE_RTR {TARGET} ses_flags=[som] message=7 \
                 match=0xb0000000c offset=0x0 position=0 length=65536 initiator=5 \
                 header_data=0xdd first_token=11 second_token=12"
            ),
        ),
        (
            4,
            "41 45 0007 09 00000a 00000020",
            "RESPONSE opcode=RESPONSE version=1 job=10 result=NO_MATCH list=1 message=7 length=32 \
             generation=9"
                .into(),
        ),
        (
            5,
            "02 01 0006 00 00000a 0007 0008 00000020 00000010",
            "RESPONSE_DATA opcode=WITH_DATA version=0 job=10 result=OK list=0 message=7 \
             position=16 length=8 modified_length=32 response_message=6"
                .into(),
        ),
        (
            6,
            "02 01 0008 00 00000a 00000064",
            "SMALL_RESPONSE_DATA opcode=WITH_DATA version=0 job=10 result=OK list=0 length=8 \
             request_psn=100"
                .into(),
        ),
    ] {
        let uud = 0x3000 | next << 7;
        assert_eq!(
            fields(4793, &format!("{uud:04x} 0000 {hex}")),
            format!("type=UUD_REQ next_header={expected}")
        );
    }
}

#[test]
fn a_fragment_is_found_on_any_port_and_shows_the_headers_of_its_packet() {
    assert_eq!(
        fields(
            40000,
            "1780 ffff 00000064 0001 0002  01 14 02 00 1000 \
             01 00 1000 00 00000a 0003 0004 0000000000000040"
        ),
        "type=RUD_REQ psn=100 spdcid=1 dpdcid=2 clear_psn=99 next_header=FRAGMENT fragment=2 \
         whole_next_header=SMALL_REQUEST whole_header_size=20 whole_payload_length=4096 \
         opcode=WRITE version=0 job=10 pid=3 index=4 generation=0 length=4096 offset=0x40"
    );
}

#[test]
fn the_reply_to_a_rail_probe_shows_its_addresses() {
    let reply = "3700 0000  01 01 00a0 0000000000000007 \
                 00000000000000000000ffffc0000201 12b9  20010db8000000000000000000000001 c350";
    assert_eq!(
        fields(40000, &(reply.to_owned() + &"00".repeat(6 * 18))),
        "type=UUD_REQ next_header=RAIL_PROBE nonce=0x7 accepts=true probe_size=160 \
         addresses=[192.0.2.1:4793,[2001:db8::1]:50000]"
    );
}

#[test]
fn a_packet_that_ends_in_an_extension_shows_what_came_before() {
    let line = fields(
        4793,
        "3080 0000  03 00 0008 00 00000a 0003 0004 0000000000000040  02",
    );
    assert!(
        line.ends_with("offset=0x40 error=the packet ends inside a header"),
        "{line}"
    );
}
