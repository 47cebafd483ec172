//! Each PDS header is written as these bytes, and these bytes parse as that header.

use uet_wire::pds::{
    Ack, CcState, Control, ControlType, CreditState, CreditTarget, Destination, Flags, Header,
    Nack, NackCode, NextHeader, NsccState, PacketType, Prologue, Request, Rudi, Sack, Uud,
};
use uet_wire::{PdcId, Psn, U24};
use zerocopy::IntoBytes;

use crate::bytes;

#[track_caller]
fn check(header: Header, parts: &[&[u8]], layout: &str) {
    assert_eq!(parts.concat(), bytes(layout));
    let packet = bytes(&format!("{layout} eeee"));
    assert_eq!(Header::parse(&packet), Ok((header, &[0xEE; 2][..])));
}

fn request(kind: PacketType, flags: Flags) -> Request {
    Request {
        prologue: Prologue::new(kind, NextHeader::STANDARD_REQUEST, flags),
        clear_psn_offset: (-3).into(),
        psn: 1.into(),
        spdcid: 0x0A0B.into(),
        dpdcid: 0x9005.into(),
    }
}

fn ack(kind: PacketType, flags: Flags) -> Ack {
    Ack {
        prologue: Prologue::new(kind, NextHeader::NONE, flags),
        ack_psn_offset: 0x0102.into(),
        cack_psn: 0xFFFF_FFFE.into(),
        spdcid: 0x0304.into(),
        dpdcid: 0x0506.into(),
    }
}

fn sack(cc_type: u8) -> Sack {
    Sack {
        cc_type: cc_type << 4,
        mpr: 8,
        sack_psn_offset: (-2).into(),
        bitmap: 0x8000_0000_0000_0005.into(),
    }
}

#[test]
fn requests() {
    let rud = request(PacketType::RUD_REQ, Flags::ACK_REQUEST);
    check(
        Header::Request(&rud, None),
        &[rud.as_bytes()],
        "1188 fffd 00000001 0a0b 9005",
    );
    assert_eq!(rud.destination(), Destination::Open(PdcId(0x9005)));
    assert_eq!(rud.clear_psn(), Psn(0xFFFF_FFFE));

    let rod = request(PacketType::ROD_REQ, Flags::SYN | Flags::RETX);
    check(
        Header::Request(&rod, None),
        &[rod.as_bytes()],
        "1994 fffd 00000001 0a0b 9005",
    );
    assert_eq!(
        rod.destination(),
        Destination::Syn {
            start: Psn(0xFFFF_FFFC)
        }
    );
    assert!(rod.is_rod() && !rud.is_rod());
}

#[test]
fn requests_with_credit() {
    let credit = CreditTarget {
        ccc_id: 7,
        credit_target: U24::new(0xFF01_0203),
    };
    for (kind, prologue, is_rod) in [
        (PacketType::RUD_CC_REQ, "6980", false),
        (PacketType::ROD_CC_REQ, "7180", true),
    ] {
        let request = request(kind, Flags::empty());
        check(
            Header::Request(&request, Some(&credit)),
            &[request.as_bytes(), credit.as_bytes()],
            &format!("{prologue} fffd 00000001 0a0b 9005 07 010203"),
        );
        assert_eq!(request.is_rod(), is_rod);
    }
}

#[test]
fn control() {
    let mut probe = Control {
        request: request(PacketType::CONTROL, Flags::empty()),
        payload: 0x0102_0304.into(),
    };
    assert!(!probe.request.is_rod());
    probe.request.prologue = Prologue::control(ControlType::PROBE, Flags::IS_ROD);
    check(
        Header::Control(&probe),
        &[probe.as_bytes()],
        "5b20 fffd 00000001 0a0b 9005 01020304",
    );
    assert_eq!(probe.request.prologue.control_type(), ControlType::PROBE);
    assert_eq!(probe.probe_opaque(), 0xFFFD);
    assert!(probe.request.is_rod());
}

#[test]
fn acks() {
    for (flags, prologue, psn, opaque) in [
        (
            Flags::MARKED | Flags::PLEASE_CLEAR,
            "3822",
            Some(Psn(0x100)),
            None,
        ),
        (
            Flags::RETX | Flags::PLEASE_CLOSE,
            "3814",
            Some(Psn(0x100)),
            None,
        ),
        (Flags::PROBE, "3808", None, Some(0x0102)),
    ] {
        let ack = ack(PacketType::ACK, flags);
        let layout = format!("{prologue} 0102 fffffffe 0304 0506");
        check(
            Header::Ack(&ack, None, CcState::None),
            &[ack.as_bytes()],
            &layout,
        );
        assert_eq!((ack.ack_psn(), ack.probe_opaque()), (psn, opaque));
    }
}

#[test]
fn acks_with_congestion_state() {
    let nscc = NsccState {
        service_time: 0x1112.into(),
        back_pressure: 0x83,
        rcvd_bytes: U24::new(0x14_1516),
        ooo_count: 0x1718.into(),
    };
    let credit = CreditState {
        credit: U24::new(0x21_2223),
        ooo_count: 0x2425.into(),
        ..CreditState::default()
    };
    let other = [0x77; 16];
    for (kind, prologue, cc_type, state, state_bytes, layout) in [
        (
            PacketType::ACK_CC,
            "4000",
            0,
            CcState::Nscc(&nscc),
            nscc.as_bytes(),
            "1112 83 141516 1718",
        ),
        (
            PacketType::ACK_CC,
            "4000",
            1,
            CcState::Credit(&credit),
            credit.as_bytes(),
            "212223 000000 2425",
        ),
        (
            PacketType::ACK_CC,
            "4000",
            2,
            CcState::Other(&other[..8]),
            &other[..8],
            &"77".repeat(8),
        ),
        (
            PacketType::ACK_CCX,
            "4800",
            0,
            CcState::Other(&other),
            &other,
            &"77".repeat(16),
        ),
    ] {
        let (ack, sack) = (ack(kind, Flags::empty()), sack(cc_type));
        check(
            Header::Ack(&ack, Some(&sack), state),
            &[ack.as_bytes(), sack.as_bytes(), state_bytes],
            &format!(
                "{prologue} 0102 fffffffe 0304 0506 {cc_type}0 08 fffe 8000000000000005 {layout}"
            ),
        );
    }
}

#[test]
fn nacks() {
    for (kind, prologue, state) in [
        (PacketType::NACK, "5008", 0),
        (PacketType::NACK_CCX, "6008", 16),
    ] {
        let nack = Nack {
            prologue: Prologue::new(kind, NextHeader::NONE, Flags::RUDI),
            code: NackCode::ROD_OOO,
            vendor_code: 1,
            psn: 0x0203_0405.into(),
            spdcid: 0x0607.into(),
            dpdcid: 0x0809.into(),
            payload: 0x1011_1213.into(),
        };
        check(
            Header::Nack(&nack),
            &[nack.as_bytes(), &vec![0x77; state]],
            &format!(
                "{prologue} 0d 01 02030405 0607 0809 10111213 {}",
                "77".repeat(state)
            ),
        );
    }
}

#[test]
fn packets_without_a_pdc() {
    for (kind, next, layout) in [
        (
            PacketType::RUDI_REQ,
            NextHeader::SMALL_REQUEST,
            "2090 0000 01020304",
        ),
        (
            PacketType::RUDI_RESP,
            NextHeader::SMALL_RESPONSE_DATA,
            "2b10 0000 01020304",
        ),
    ] {
        let rudi = Rudi {
            prologue: Prologue::new(kind, next, Flags::RETX),
            packet_id: 0x0102_0304.into(),
            ..Rudi::default()
        };
        check(Header::Rudi(&rudi), &[rudi.as_bytes()], layout);
    }
    let uud = Uud {
        prologue: Prologue::new(
            PacketType::UUD_REQ,
            NextHeader::MEDIUM_REQUEST,
            Flags::empty(),
        ),
        ..Uud::default()
    };
    check(Header::Uud(&uud), &[uud.as_bytes()], "3100 0000");
}

#[test]
fn psns_are_ordered_across_the_wrap() {
    let (early, late) = (Psn(u32::MAX - 1), Psn(3));
    assert_eq!((early + 5, late.offset(-5)), (late, early));
    assert_eq!((late - early, early - late), (5, -5));
    assert!(early.is_before(late) && !late.is_before(early) && !late.is_before(late));
    assert_eq!((late.earlier(early), late.later(early)), (early, late));
    assert_eq!(Psn(0).previous(), Psn(u32::MAX));
}
