//! Reads a packet through the crate's accessors, into the field names that the vectors use.

use std::collections::BTreeMap;

use uet_wire::ParseError;
use uet_wire::pds::{self, CcState, Destination, Flags, NextHeader, Prologue};
use uet_wire::ses::{self, Extension, Opcode, RequestFlags, Tokens};

/// Values by `section.name`. A negative value is in two's complement.
pub type Fields = BTreeMap<String, u128>;

macro_rules! put {
    ($fields:ident, $section:literal: $($name:ident = $value:expr),+ $(,)?) => {{
        $($fields.insert(concat!($section, stringify!($name)).into(), $value as u128);)+
    }};
}

pub fn decode(packet: &[u8]) -> Result<Fields, ParseError> {
    let fields = &mut Fields::new();
    let (header, rest) = pds::Header::parse(packet)?;
    put!(fields, "": pds_len = packet.len() - rest.len());
    let next = pds_header(fields, header);
    let (header, payload) = ses::Header::parse(next, rest)?;
    put!(fields, "": ses_len = rest.len() - payload.len());
    ses_header(fields, header);
    Ok(std::mem::take(fields))
}

fn pds_header(fields: &mut Fields, header: pds::Header) -> NextHeader {
    let prologue = match header {
        pds::Header::Request(header, credit) => {
            put!(fields, "pds.": clear_psn_offset = header.clear_psn() - header.psn());
            if let Some(credit) = credit {
                put!(fields, "pds.": ccc_id = credit.ccc_id, credit_target = credit.credit_target.get());
            }
            request(fields, header)
        }
        pds::Header::Control(control) => {
            let prologue = request(fields, &control.request);
            put!(fields, "pds.":
                type = prologue.kind().0,
                ctl_type = prologue.control_type().0,
                isrod = control.request.is_rod(),
                probe_opaque = control.probe_opaque(),
                payload = control.payload.get(),
            );
            return NextHeader::NONE;
        }
        pds::Header::Ack(header, sack, state) => {
            congestion(fields, sack, state);
            ack(fields, header)
        }
        pds::Header::Nack(header) => nack(fields, header),
        pds::Header::Rudi(rudi) => {
            put!(fields, "pds.": pkt_id = rudi.packet_id.get());
            echoed_flags(fields, rudi.prologue)
        }
        pds::Header::Uud(uud) => uud.prologue,
    };
    put!(fields, "pds.": type = prologue.kind().0, next_hdr = prologue.next_header().0);
    prologue.next_header()
}

fn request(fields: &mut Fields, request: &pds::Request) -> Prologue {
    put!(fields, "pds.":
        retx = request.prologue.has(Flags::RETX),
        ar = request.prologue.has(Flags::ACK_REQUEST),
        syn = request.prologue.has(Flags::SYN),
        psn = request.psn().0,
        spdcid = request.source().0,
    );
    match request.destination() {
        Destination::Open(id) => put!(fields, "pds.": dpdcid = id.0),
        Destination::Syn { start } => put!(fields, "pds.":
            pdc_info = request.dpdcid.get() >> 12,
            psn_offset = request.psn() - start,
        ),
    }
    request.prologue
}

fn echoed_flags(fields: &mut Fields, prologue: Prologue) -> Prologue {
    put!(fields, "pds.": m = prologue.has(Flags::MARKED), retx = prologue.has(Flags::RETX));
    prologue
}

fn ack(fields: &mut Fields, ack: &pds::Ack) -> Prologue {
    let has = |flag| u8::from(ack.prologue.has(flag));
    put!(fields, "pds.":
        p = has(Flags::PROBE),
        req = has(Flags::PLEASE_CLOSE) << 1 | has(Flags::PLEASE_CLEAR),
        cack_psn = ack.cack_psn().0,
        spdcid = ack.spdcid.get(),
        dpdcid = ack.dpdcid.get(),
    );
    if let Some(psn) = ack.ack_psn() {
        put!(fields, "pds.": ack_psn_offset = psn - ack.cack_psn());
    }
    if let Some(opaque) = ack.probe_opaque() {
        put!(fields, "pds.": probe_opaque = opaque);
    }
    echoed_flags(fields, ack.prologue)
}

fn congestion(fields: &mut Fields, sack: Option<&pds::Sack>, state: CcState) {
    let Some(sack) = sack else { return };
    put!(fields, "pds.":
        cc_type = sack.cc_type >> 4,
        cc_flags = sack.cc_type & 0xF,
        mpr = sack.mpr,
        sack_psn_offset = sack.sack_psn_offset.get(),
        sack_bitmap = sack.bitmap.get(),
    );
    match state {
        CcState::Nscc(state) => put!(fields, "pds.":
            service_time = state.service_time.get(),
            restore_cwnd = state.back_pressure >> 7,
            rcv_cwnd_pend = state.back_pressure & 0x7F,
            rcvd_bytes = state.rcvd_bytes.get(),
            ooo_count = state.ooo_count.get(),
        ),
        CcState::Credit(state) => {
            put!(fields, "pds.": credit = state.credit.get(), ooo_count = state.ooo_count.get());
        }
        CcState::None | CcState::Other(_) => {}
    }
}

fn nack(fields: &mut Fields, nack: &pds::Nack) -> Prologue {
    put!(fields, "pds.":
        nt = nack.prologue.has(Flags::RUDI),
        nack_code = nack.code.0,
        vendor_code = nack.vendor_code,
        nack_psn = nack.psn.get(),
        spdcid = nack.spdcid.get(),
        dpdcid = nack.dpdcid.get(),
        payload = nack.payload.get(),
    );
    echoed_flags(fields, nack.prologue)
}

fn ses_header(fields: &mut Fields, header: ses::Header) {
    match header {
        ses::Header::None => {}
        ses::Header::Small(small, extension) => {
            request_start(fields, &small.start, extension);
            put!(fields, "ses.":
                request_length = small.start.short_length(),
                buffer_offset = small.buffer_offset.get(),
            );
        }
        ses::Header::Medium(medium, extension) => {
            request_start(fields, &medium.start, extension);
            put!(fields, "ses.":
                request_length = medium.start.short_length(),
                buffer_offset = medium.buffer_offset.get(),
                initiator = medium.initiator.get(),
                match_bits = medium.match_bits.get(),
            );
        }
        ses::Header::Standard(header, extension) => {
            request_start(fields, &header.start, extension);
            standard(fields, header);
        }
        ses::Header::Response(response) => {
            response_start(fields, response.start);
            put!(fields, "ses.":
                message_id = response.message_id.get(),
                ri_generation = response.ri_generation,
                job_id = response.job_id.get(),
                modified_length = response.modified_length.get(),
            );
        }
        ses::Header::Data(data) => {
            response_start(fields, data.start);
            put!(fields, "ses.":
                response_message_id = data.response_message_id.get(),
                job_id = data.job_id.get(),
                read_request_message_id = data.read_request_message_id.get(),
                payload_length = data.payload_length(),
                modified_length = data.modified_length.get(),
                message_offset = data.message_offset.get(),
            );
        }
        ses::Header::SmallData(data) => {
            response_start(fields, data.start);
            put!(fields, "ses.":
                payload_length = data.payload_length(),
                job_id = data.job_id.get(),
                original_request_psn = data.original_request_psn.get(),
            );
        }
    }
}

fn request_start(fields: &mut Fields, start: &ses::RequestStart, extension: Extension) {
    put!(fields, "ses.":
        opcode = start.opcode().0,
        ver = start.version(),
        dc = start.has(RequestFlags::DELIVERY_COMPLETE),
        ie = start.has(RequestFlags::INITIATOR_ERROR),
        rel = start.has(RequestFlags::RELATIVE),
        hd = start.has(RequestFlags::HEADER_DATA),
        eom = start.has(RequestFlags::EOM),
        som = start.has(RequestFlags::SOM),
        ri_generation = start.ri_generation,
        job_id = start.job_id.get(),
        pid_on_fep = start.pid(),
        resource_index = start.index(),
    );
    match extension {
        Extension::None => {}
        Extension::Atomic(atomic, values) => {
            put!(fields, "atomic.":
                atomic_opcode = atomic.opcode,
                atomic_datatype = atomic.datatype,
                sem_ctrl = atomic.sem_ctrl,
            );
            if let Some(values) = values {
                put!(fields, "atomic.":
                    compare_value = u128::from_be_bytes(values.compare),
                    swap_value = u128::from_be_bytes(values.swap),
                );
            }
        }
        Extension::Rendezvous(from) => {
            put!(fields, "rendezvous.": pid_on_fep = from.pid(), resource_index = from.index());
        }
    }
}

fn standard(fields: &mut Fields, request: &ses::StandardRequest) {
    put!(fields, "ses.":
        message_id = request.start.message_id().0,
        initiator = request.initiator.get(),
        request_length = request.request_length.get(),
    );
    match request.payload_length() {
        None => put!(fields, "ses.": header_data = request.header_data.get()),
        Some(length) => {
            put!(fields, "ses.": payload_length = length, message_offset = request.message_offset());
        }
    }
    let (offset, match_bits) = (request.buffer_offset.get(), request.match_bits.get());
    let tokens = match request.start.opcode() {
        Opcode::DEFERRABLE_SEND | Opcode::DEFERRABLE_TSEND => {
            put!(fields, "ses.": match_bits = match_bits);
            Tokens::from_bits(offset)
        }
        Opcode::DEFERRABLE_RTR => {
            put!(fields, "ses.": buffer_offset = offset);
            Tokens::from_bits(match_bits)
        }
        _ => return put!(fields, "ses.": buffer_offset = offset, match_bits = match_bits),
    };
    put!(fields, "ses.":
        initiator_restart_token = tokens.initiator,
        target_restart_token = tokens.target,
    );
}

fn response_start(fields: &mut Fields, start: ses::ResponseStart) {
    put!(fields, "ses.":
        list = start.list(),
        opcode = start.opcode().0,
        ver = start.version(),
        return_code = start.return_code().0,
    );
}
