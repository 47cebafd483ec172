//! The faults. Each changes packets so that the device as a whole acts as if it had that mistake.

use anyhow::{Result, bail};
use etherparse::{IpDscp, IpEcn};
use uet_wire::U24;
use uet_wire::pds::{ControlType, Flags, NackCode, PacketType, Prologue};
use uet_wire::ses::{Opcode, RequestFlags, ResponseOpcode, ResponseStart, ReturnCode};

use self::Fault::{Adds, CrcReversed, CrcUnchecked, Drops, Inward, Outward};
use crate::packet::{LAST_HOP, Packet, TRIMMED};

// What `uetctl conform --serve` sets up on the embedded NIC.
const JOB: u32 = 0xFF_FFFF;
const OPEN_KEY: u64 = 0x8123_4567_89AB;
const READ_ONLY_KEY: u64 = 2;
const REGION_SIZE: u64 = 32768;

/// A function returns None for a packet that it does not concern.
#[derive(Clone, Copy)]
pub enum Fault {
    None,
    /// Changes what the NIC is given.
    Inward(fn(&mut Packet) -> Option<()>),
    /// Changes what the NIC sends.
    Outward(fn(&mut Packet) -> Option<()>),
    /// Keeps a packet from the NIC.
    Drops(fn(&mut Packet) -> Option<bool>),
    /// Gives the NIC a changed copy too.
    Adds(fn(&mut Packet) -> Option<()>),
    CrcUnchecked,
    CrcReversed,
}

pub fn named(name: &str) -> Result<Fault> {
    Ok(match name {
        "" => Fault::None,
        "silent" => Drops(|_| Some(true)),
        "job-unchecked" => Inward(|it| admit_any_job(it, true)),
        "regions-job-unchecked" => Inward(|it| admit_any_job(it, false)),
        "short-key" => Inward(|it| replace_key(it, |key| key as u32 == OPEN_KEY as u32)),
        "right-unchecked" => Inward(|it| replace_key(it, |key| key == READ_ONLY_KEY)),
        "range-clamped" => Inward(clamp_range),
        "ie-ignored" => Inward(|it| {
            (it.ses()).map(|ses| ses.start.flags &= !RequestFlags::INITIATOR_ERROR.bits())
        }),
        "tag-top-bit-wrong" => Inward(|it| {
            let send = it
                .ses()
                .filter(|ses| ses.start.opcode() == Opcode::TAGGED_SEND);
            send.map(|ses| ses.match_bits ^= 1 << 63)
        }),
        "atomics-as-libfabric" => Inward(|it| {
            // libfabric has PROD where UET has DIFF.
            it.atomic()
                .filter(|(it, _)| it.opcode == 3)
                .map(|(it, _)| it.opcode = 4)
        }),
        "operands-little-endian" => Inward(|it| it.atomic().map(|(_, operand)| operand.reverse())),
        "duplicate-runs-twice" => Adds(run_again),
        "rod-unordered" => Inward(|it| {
            let old = &mut it.request()?.prologue;
            *old = Prologue::new(PacketType::RUD_REQ, old.next_header(), old.flags());
            Some(())
        }),
        "clear-ignored" => {
            Drops(|it| Some(it.control()?.prologue.control_type() == ControlType::CLEAR_COMMAND))
        }
        "last-hop-unknown" => Inward(|it| {
            (it.ip.dscp.value() == LAST_HOP).then_some(())?;
            IpDscp::try_new(TRIMMED)
                .ok()
                .map(|point| it.ip.dscp = point)
        }),
        "window-ignored" => Inward(|it| it.sack().map(|sack| sack.mpr = 8)),
        "crc-unchecked" => CrcUnchecked,
        "crc-little-endian" => CrcReversed,
        "wrong-sack-base" => Outward(|it| it.sack().map(|sack| sack.sack_psn_offset += 1)),
        "sack-bits-reversed" => Outward(|it| {
            (it.sack()).map(|sack| sack.bitmap = sack.bitmap.get().reverse_bits().into())
        }),
        "cack-exclusive" => Outward(|it| {
            let ack = it.ack()?;
            ack.cack_psn = (ack.cack_psn() + 1).0.into();
            ack.ack_psn_offset -= 1;
            Some(())
        }),
        "mark-not-echoed" => Outward(|it| it.remove_flags(Flags::MARKED)),
        "no-retx" => Outward(|it| it.remove_flags(Flags::RETX)),
        "one-nack-code" => Outward(|it| it.nack().map(|nack| nack.code = NackCode::INV_DPDCID)),
        "error-forgotten" => Outward(|it| {
            it.ack()?.prologue.has(Flags::RETX).then_some(())?;
            it.response()?.start = ResponseStart::new(ResponseOpcode::DEFAULT, ReturnCode::OK);
            Some(())
        }),
        "read-offset-zero" => Outward(|it| it.read_data().map(|data| data.message_offset.set(0))),
        "not-ecn-capable" => Outward(|it| {
            it.ip.ecn = IpEcn::NotEct;
            Some(())
        }),
        _ => bail!("no fault is called {name}"),
    })
}

fn admit_any_job(packet: &mut Packet, is_relative: bool) -> Option<()> {
    let start = &mut packet.ses()?.start;
    (start.has(RequestFlags::RELATIVE) == is_relative).then(|| start.job_id = U24::new(JOB))
}

fn replace_key(packet: &mut Packet, is_replaced: fn(u64) -> bool) -> Option<()> {
    let key = &mut packet.ses()?.match_bits;
    is_replaced(key.get()).then(|| key.set(OPEN_KEY))
}

fn clamp_range(packet: &mut Packet) -> Option<()> {
    let ses = packet.ses()?;
    let last = REGION_SIZE.checked_sub(ses.request_length.get().into())?;
    ses.buffer_offset = ses.buffer_offset.get().min(last).into();
    Some(())
}

/// A resent request also opens a PDC of its own, on which it is new.
fn run_again(packet: &mut Packet) -> Option<()> {
    let request = packet.request().filter(|it| it.prologue.has(Flags::RETX))?;
    request.prologue = request.prologue.with(Flags::SYN);
    request.spdcid = (request.spdcid.get().wrapping_add(0x8000).max(1)).into();
    (request.dpdcid, request.clear_psn_offset) = (0.into(), (-1).into());
    Some(())
}
