//! Every field of the outside vectors can be read from what `uetctl decode` prints.

#[path = "../../../wire/tests/headers/vector_files.rs"]
mod vector_files;

use serde_json::Value;
use uet_regmap::atomic::{AtomicOp, Datatype};
use uet_wire::pds::{ControlType, NackCode, NextHeader, PacketType};
use uet_wire::ses::{Opcode, ResponseOpcode, ReturnCode};

use self::vector_files::{fields_of, number, read};
use crate::decode;

#[test]
fn every_field_of_every_frame_is_shown() {
    for name in ["uet_pds", "uet_ses"] {
        let (Some(capture), Some(text)) =
            (read(&format!("{name}.pcap")), read(&format!("{name}.json")))
        else {
            continue;
        };
        let vectors: Value = serde_json::from_slice(&text).unwrap();
        let (frames, lines) = (
            vectors["frames"].as_array().unwrap(),
            decode(&capture).lines,
        );
        assert!(!frames.is_empty() && lines.len() == frames.len());
        for (frame, line) in frames.iter().zip(&lines) {
            for (field, value) in fields_of(frame) {
                assert_eq!(shown(line, &field), Some(value), "{field} of {line}");
            }
            // A frame of that status has a header that is too short.
            assert!(frame["status"] == "layout" || line["error"].is_null());
        }
    }
}

/// The value of a field of the vectors, worked out from a line alone.
fn shown(line: &Value, field: &str) -> Option<u128> {
    let get = |name: &str| line.get(name).map(number);
    let flag = |list: &str, flag: &str| {
        let mut flags = line[list].as_array().into_iter().flatten();
        Some(u128::from(flags.any(|it| it == flag)))
    };
    let offset = |psn, base| {
        Some(i128::from((get(psn)? as u32).wrapping_sub(get(base)? as u32) as i32) as u128)
    };
    macro_rules! code {
        ($name:literal, $kind:ident) => {
            (0..=255)
                .find(|&code| line[$name] == format!("{:?}", $kind(code)))
                .map(u128::from)
        };
    }
    match field.split_once('.')?.1 {
        "type" => code!("type", PacketType),
        "next_hdr" => code!("next_header", NextHeader),
        "ctl_type" => code!("control", ControlType),
        "nack_code" => code!("nack", NackCode),
        "opcode" => code!("opcode", Opcode).or(code!("opcode", ResponseOpcode)),
        "return_code" => code!("result", ReturnCode),
        "atomic_opcode" => code!("atomic", AtomicOp),
        "atomic_datatype" => code!("datatype", Datatype),
        name @ ("retx" | "ar" | "syn") => flag("pds_flags", name),
        name @ ("dc" | "ie" | "rel" | "hd" | "eom" | "som") => flag("ses_flags", name),
        "m" => flag("pds_flags", "marked"),
        "p" => flag("pds_flags", "probe"),
        "nt" => flag("pds_flags", "rudi"),
        "req" => Some(flag("request", "close")? << 1 | flag("request", "clear")?),
        "isrod" => Some((line["mode"] == "ROD").into()),
        "clear_psn_offset" => offset("clear_psn", "psn"),
        "psn_offset" => offset("psn", "start_psn"),
        "ack_psn_offset" => offset("psn", "cack_psn"),
        "sack_psn_offset" => offset("sack_psn", "cack_psn"),
        "cc_flags" => get("cc_flags").or(Some(0)),
        "ccx_state_hi" => Some(get("cc_state")? >> 64),
        "nccx_state_hi" => Some(get("cc_state")? << 4 >> 68),
        "ccx_state_lo" | "nccx_state_lo" => Some(get("cc_state")? << 64 >> 64),
        "initiator_restart_token" => get("initiator_token").or(get("first_token")),
        "target_restart_token" => get("target_token").or(get("second_token")),
        name @ ("payload_length" | "modified_length") => get(name).or(get("length")),
        name => get(renamed(name)),
    }
}

fn renamed(field: &str) -> &str {
    match field {
        "buffer_offset" => "offset",
        "compare_value" => "compare",
        "job_id" => "job",
        "match_bits" => "match",
        "message_id" | "read_request_message_id" => "message",
        "message_offset" => "position",
        "nack_psn" => "psn",
        "nccx_type" => "cc_type",
        "original_request_psn" => "request_psn",
        "pid_on_fep" => "pid",
        "pkt_id" => "packet_id",
        "request_length" => "length",
        "resource_index" => "index",
        "response_message_id" => "response_message",
        "ri_generation" => "generation",
        "sack_bitmap" => "sack",
        "swap_value" => "swap",
        "ver" => "version",
        same => same,
    }
}
