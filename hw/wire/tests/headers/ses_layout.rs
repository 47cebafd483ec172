//! Each SES header is written as these bytes, and these bytes parse as that header.

use uet_wire::U24;
use uet_wire::pds::NextHeader;
use uet_wire::ses::{
    AtomicExtension, CompareSwap, DataResponse, Extension, Header, MediumRequest, Opcode,
    RendezvousExtension, RequestFlags, RequestStart, Response, ResponseOpcode, ResponseStart,
    ReturnCode, SmallDataResponse, SmallRequest, StandardRequest, Tokens,
};
use zerocopy::{FromBytes, IntoBytes};

use crate::bytes;

/// Bytes 2 to 11 of [`start`].
const START: &str = "0102 03 040506 0708 090a";

#[track_caller]
fn check(next: NextHeader, header: Header, parts: &[&[u8]], layout: &str) {
    assert_eq!(parts.concat(), bytes(layout));
    let packet = bytes(&format!("{layout} eeee"));
    assert_eq!(Header::parse(next, &packet), Ok((header, &[0xEE; 2][..])));
}

fn start(opcode: Opcode, flags: RequestFlags) -> RequestStart {
    RequestStart {
        opcode: opcode.0,
        flags: flags.bits(),
        message_id: 0x0102.into(),
        ri_generation: 3,
        job_id: U24::new(0x04_0506),
        pid_on_fep: 0x708.into(),
        resource_index: 0x90A.into(),
    }
}

/// Checks an extension behind a small request.
#[track_caller]
fn check_extension(opcode: Opcode, extension: Extension, written: &[u8], layout: &str) {
    let small = SmallRequest {
        start: start(opcode, RequestFlags::INITIATOR_ERROR),
        buffer_offset: 0x1112_1314_1516_1718.into(),
    };
    check(
        NextHeader::SMALL_REQUEST,
        Header::Small(&small, extension),
        &[small.as_bytes(), written],
        &format!("{:02x} 10 {START} 1112131415161718 {layout}", opcode.0),
    );
}

#[test]
fn small_request() {
    check_extension(Opcode::WRITE, Extension::None, &[], "");
}

#[test]
fn medium_request() {
    let medium = MediumRequest {
        start: start(
            Opcode::SEND,
            RequestFlags::DELIVERY_COMPLETE | RequestFlags::EOM,
        ),
        buffer_offset: 0x1112_1314_1516_1718.into(),
        initiator: 0x2122_2324.into(),
        match_bits: 0x3132_3334_3536_3738.into(),
    };
    check(
        NextHeader::MEDIUM_REQUEST,
        Header::Medium(&medium, Extension::None),
        &[medium.as_bytes()],
        &format!("05 22 {START} 1112131415161718 21222324 3132333435363738"),
    );
}

#[test]
fn standard_request_in_first_and_later_packets() {
    let check_with = |request: &StandardRequest, flags: &str, word: &str| {
        check(
            NextHeader::STANDARD_REQUEST,
            Header::Standard(request, Extension::None),
            &[request.as_bytes()],
            &format!(
                "0b {flags} {START} 11121314 15161718 21222324 3132333435363738 {word} 51525354"
            ),
        );
        (
            request.header_data(),
            request.message_offset(),
            request.payload_length(),
        )
    };
    let tokens = Tokens {
        initiator: 0x1112_1314,
        target: 0x1516_1718,
    };
    assert_eq!(Tokens::from_bits(tokens.to_bits()), tokens);
    let (data, word) = (0x4142_4344_4546_4748, "4142434445464748");
    let mut request = StandardRequest {
        start: start(
            Opcode::DEFERRABLE_TSEND,
            RequestFlags::RELATIVE | RequestFlags::SOM,
        ),
        buffer_offset: tokens.to_bits().into(),
        initiator: 0x2122_2324.into(),
        match_bits: 0x3132_3334_3536_3738.into(),
        header_data: data.into(),
        request_length: 0x5152_5354.into(),
    };
    assert_eq!(check_with(&request, "09", word), (None, 0, None));
    request.start.flags |= RequestFlags::HEADER_DATA.bits();
    assert_eq!(check_with(&request, "0d", word), (Some(data), 0, None));
    request.set_position(0xFFFF_C000, 8192);
    assert_eq!(
        check_with(&request, "0c", "0000 2000 ffffc000"),
        (None, 0xFFFF_C000, Some(8192))
    );
}

#[test]
fn only_comparing_atomics_carry_two_values() {
    let values = CompareSwap {
        compare: [0xCC; 16],
        swap: [0x55; 16],
    };
    for opcode in [
        Opcode::ATOMIC,
        Opcode::FETCHING_ATOMIC,
        Opcode::TSEND_ATOMIC,
        Opcode::TSEND_FETCH_ATOMIC,
    ] {
        // WRITE, CSWAP, MSWAP and INVAL.
        for (operation, compares) in [(0x0C, false), (0x0D, true), (0x13, true), (0x14, false)] {
            let atomic = AtomicExtension {
                opcode: operation,
                datatype: 7,
                sem_ctrl: 2,
                reserved: 0,
            };
            let mut written = atomic.as_bytes().to_vec();
            let mut layout = format!("{operation:02x} 07 02 00");
            if compares {
                written.extend(values.as_bytes());
                layout.extend(["cc".repeat(16), "55".repeat(16)]);
            }
            let extension = Extension::Atomic(&atomic, compares.then_some(&values));
            check_extension(opcode, extension, &written, &layout);
        }
    }
}

#[test]
fn rendezvous_extension() {
    let from = RendezvousExtension {
        eager_length: 0x2122_2324.into(),
        ri_generation: 0x25,
        resource: U24::new(0xAB_CDEF),
        read_offset: 0x3132_3334_3536_3738.into(),
        read_key: 0x4142_4344_4546_4748.into(),
    };
    assert_eq!((from.pid(), from.index()), (0xABC, 0xDEF));
    for opcode in [Opcode::RENDEZVOUS_SEND, Opcode::RENDEZVOUS_TSEND] {
        let layout = "21222324 25 abcdef 3132333435363738 4142434445464748";
        check_extension(
            opcode,
            Extension::Rendezvous(&from),
            from.as_bytes(),
            layout,
        );
    }
}

#[test]
fn response() {
    let response = Response {
        start: ResponseStart::new(ResponseOpcode::RESPONSE, ReturnCode::TOO_LONG)
            .on_overflow_list(),
        message_id: 0x0102.into(),
        ri_generation: 3,
        job_id: U24::new(0x04_0506),
        modified_length: 0x0708_090A.into(),
    };
    let layout = "41 22 0102 03 040506 0708090a";
    check(
        NextHeader::RESPONSE,
        Header::Response(&response),
        &[response.as_bytes()],
        layout,
    );
    assert_eq!(
        (response.start.list(), response.start.return_code()),
        (1, ReturnCode::TOO_LONG)
    );
}

#[test]
fn responses_with_data() {
    let start = ResponseStart::new(ResponseOpcode::WITH_DATA, ReturnCode::OK);
    let data = DataResponse {
        start,
        response_message_id: 0x1112.into(),
        reserved: 0,
        job_id: U24::new(0x13_1415),
        read_request_message_id: 0x1617.into(),
        payload_length: 0x2001.into(),
        modified_length: 0x2122_2324.into(),
        message_offset: 0x3132_3334.into(),
    };
    let layout = "02 01 1112 00 131415 1617 2001 21222324 31323334";
    check(
        NextHeader::RESPONSE_DATA,
        Header::Data(&data),
        &[data.as_bytes()],
        layout,
    );

    let small = SmallDataResponse {
        start,
        payload_length: 0x2001.into(),
        reserved: 0,
        job_id: U24::new(0x13_1415),
        original_request_psn: 0x2122_2324.into(),
    };
    let layout = "02 01 2001 00 131415 21222324";
    check(
        NextHeader::SMALL_RESPONSE_DATA,
        Header::SmallData(&small),
        &[small.as_bytes()],
        layout,
    );
}

#[test]
fn reserved_bits_are_ignored() {
    fn ones<H: FromBytes>() -> H {
        H::read_from_prefix(&[0xFF; 44]).unwrap().0
    }
    let mut request = ones::<StandardRequest>();
    request.start.flags = 0x80;
    let start = request.start;
    assert_eq!((start.opcode(), start.version()), (Opcode(0x3F), 2));
    assert_eq!(start.flags(), RequestFlags::empty());
    assert_eq!(
        (start.pid(), start.index(), start.short_length()),
        (0xFFF, 0xFFF, 0x3FFF)
    );
    assert_eq!(request.payload_length(), Some(0x3FFF));
    assert_eq!(ones::<DataResponse>().payload_length(), 0x3FFF);
    assert_eq!(ones::<SmallDataResponse>().payload_length(), 0x3FFF);
}
