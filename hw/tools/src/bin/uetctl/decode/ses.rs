//! The fields of SES headers.

use uet_regmap::atomic::{AtomicOp, Datatype};
use uet_wire::pds::NextHeader;
use uet_wire::ses::{
    DataResponse, Extension, MediumRequest, Opcode, RequestFlags, RequestStart, Response,
    ResponseStart, SmallDataResponse, SmallRequest, StandardRequest, Tokens,
};
use uet_wire::{ParseError, U24, split};

use super::fields::Fields;

/// Each part is shown before the next is parsed, since a capture may end anywhere.
pub fn describe(fields: &mut Fields, next: NextHeader, bytes: &[u8]) -> Result<(), ParseError> {
    match next {
        NextHeader::SMALL_REQUEST | NextHeader::MEDIUM_REQUEST | NextHeader::STANDARD_REQUEST => {
            let (start, _) = split(bytes)?;
            request_start(fields, start);
            let rest = match next {
                NextHeader::SMALL_REQUEST => small_request(fields, start, bytes),
                NextHeader::MEDIUM_REQUEST => medium_request(fields, start, bytes),
                _ => standard_request(fields, start, bytes),
            }?;
            extension(fields, Extension::parse(start.opcode(), rest)?.0);
        }
        NextHeader::RESPONSE => response(fields, split(bytes)?.0),
        NextHeader::RESPONSE_DATA => data_response(fields, split(bytes)?.0),
        NextHeader::SMALL_RESPONSE_DATA => small_data_response(fields, split(bytes)?.0),
        _ => {}
    }
    Ok(())
}

fn request_start(fields: &mut Fields, start: &RequestStart) {
    fields.code("opcode", start.opcode());
    fields.add("version", start.version());
    fields.add("job", start.job_id.get());
    fields.add("pid", start.pid());
    fields.add("index", start.index());
    fields.add("generation", start.ri_generation);
    let flags = [
        ("som", RequestFlags::SOM),
        ("eom", RequestFlags::EOM),
        ("rel", RequestFlags::RELATIVE),
        ("hd", RequestFlags::HEADER_DATA),
        ("dc", RequestFlags::DELIVERY_COMPLETE),
        ("ie", RequestFlags::INITIATOR_ERROR),
    ];
    fields.flags("ses_flags", &flags, |flag| start.has(flag));
}

/// What follows a request header.
type Rest<'a> = Result<&'a [u8], ParseError>;

fn small_request<'a>(fields: &mut Fields, start: &RequestStart, bytes: &'a [u8]) -> Rest<'a> {
    fields.add("length", start.short_length());
    let (request, rest) = split::<SmallRequest>(bytes)?;
    fields.hex("offset", request.buffer_offset.get());
    Ok(rest)
}

fn medium_request<'a>(fields: &mut Fields, start: &RequestStart, bytes: &'a [u8]) -> Rest<'a> {
    fields.add("length", start.short_length());
    let (request, rest) = split::<MediumRequest>(bytes)?;
    fields.hex("match", request.match_bits.get());
    let has_data = start.has(RequestFlags::HEADER_DATA);
    let name = if has_data { "header_data" } else { "offset" };
    fields.hex(name, request.buffer_offset.get());
    fields.add("initiator", request.initiator.get());
    Ok(rest)
}

fn standard_request<'a>(fields: &mut Fields, start: &RequestStart, bytes: &'a [u8]) -> Rest<'a> {
    fields.add("message", start.message_id().0);
    let (request, rest) = split::<StandardRequest>(bytes)?;
    fields.hex("match", request.match_bits.get());
    fields.hex("offset", request.buffer_offset.get());
    fields.add("position", request.message_offset());
    fields.add("length", request.request_length.get());
    fields.add("initiator", request.initiator.get());
    // Without its flag the field means nothing, but a sender that fills it is worth seeing.
    let unflagged =
        Some(request.header_data.get()).filter(|&data| data != 0 && start.has(RequestFlags::SOM));
    if let Some(data) = request.header_data().or(unflagged) {
        fields.hex("header_data", data);
    }
    if let Some(length) = request.payload_length() {
        fields.add("payload_length", length);
    }
    if let Opcode::DEFERRABLE_SEND | Opcode::DEFERRABLE_TSEND = start.opcode() {
        let tokens = Tokens::from_bits(request.buffer_offset.get());
        fields.add("initiator_token", tokens.initiator);
        fields.add("target_token", tokens.target);
    }
    // They are named by position, since implementations differ on whose comes first.
    if start.opcode() == Opcode::DEFERRABLE_RTR {
        let tokens = Tokens::from_bits(request.match_bits.get());
        fields.add("first_token", tokens.initiator);
        fields.add("second_token", tokens.target);
    }
    Ok(rest)
}

fn extension(fields: &mut Fields, extension: Extension) {
    match extension {
        Extension::None => {}
        Extension::Atomic(atomic, values) => {
            fields.code("atomic", AtomicOp(atomic.opcode));
            fields.code("datatype", Datatype(atomic.datatype));
            fields.add("sem_ctrl", atomic.sem_ctrl);
            if let Some(values) = values {
                fields.hex_bytes("compare", &values.compare);
                fields.hex_bytes("swap", &values.swap);
            }
        }
        Extension::Rendezvous(rendezvous) => {
            fields.add("eager_length", rendezvous.eager_length.get());
            fields.add("read_pid", rendezvous.pid());
            fields.add("read_index", rendezvous.index());
            fields.add("read_generation", rendezvous.ri_generation);
            fields.hex("read_offset", rendezvous.read_offset.get());
            fields.hex("read_key", rendezvous.read_key.get());
        }
    }
}

fn response_start(fields: &mut Fields, start: ResponseStart, job: U24) {
    fields.code("opcode", start.opcode());
    fields.add("version", start.version());
    fields.add("job", job.get());
    fields.code("result", start.return_code());
    fields.add("list", start.list());
}

fn response(fields: &mut Fields, response: &Response) {
    response_start(fields, response.start, response.job_id);
    fields.add("message", response.message_id.get());
    fields.add("length", response.modified_length.get());
    fields.add("generation", response.ri_generation);
}

fn data_response(fields: &mut Fields, response: &DataResponse) {
    response_start(fields, response.start, response.job_id);
    fields.add("message", response.read_request_message_id.get());
    fields.add("position", response.message_offset.get());
    fields.add("length", response.payload_length());
    fields.add("modified_length", response.modified_length.get());
    fields.add("response_message", response.response_message_id.get());
}

fn small_data_response(fields: &mut Fields, response: &SmallDataResponse) {
    response_start(fields, response.start, response.job_id);
    fields.add("length", response.payload_length());
    fields.add("request_psn", response.original_request_psn.get());
}
