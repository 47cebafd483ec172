//! The fields of PDS headers. Offsets are shown as the PSNs that they name.

use uet_wire::pds::{
    Ack, CcState, Control, Destination, Flags, Fragment, Header, Nack, Prologue, Request, Sack,
};

use uet_wire::rails::RailProbe;

use super::fields::Fields;

const MARKED: (&str, Flags) = ("marked", Flags::MARKED);
const RETX: (&str, Flags) = ("retx", Flags::RETX);

/// `bytes` are those of `header`.
pub fn describe(fields: &mut Fields, header: Header, bytes: &[u8]) {
    match header {
        Header::Request(header, credit) => {
            request(fields, header);
            fields.add("clear_psn", header.clear_psn().0);
            if let Some(credit) = credit {
                fields.add("ccc_id", credit.ccc_id);
                fields.add("credit_target", credit.credit_target.get());
            }
        }
        Header::Ack(header, extension, state) => {
            ack(fields, header);
            if let Some(extension) = extension {
                sack(fields, header, extension);
            }
            cc_state(fields, state);
        }
        Header::Control(header) => control(fields, header),
        Header::Nack(header) => {
            nack(fields, header);
            if let state @ [first, ..] = &bytes[size_of::<Nack>()..] {
                fields.add("cc_type", first >> 4);
                cc_state(fields, CcState::Other(state));
            }
        }
        Header::Rudi(header) => {
            fields.add("packet_id", header.packet_id.get());
            flags(fields, header.prologue, &[MARKED, RETX]);
        }
        Header::Uud(_) => {}
    }
}

pub fn fragment(fields: &mut Fields, fragment: &Fragment) {
    fields.add("fragment", fragment.index);
    fields.code("whole_next_header", fragment.next_header);
    fields.add("whole_header_size", fragment.header_size);
    fields.add("whole_payload_length", fragment.payload_length.get());
}

pub fn rail_probe(fields: &mut Fields, probe: &RailProbe) {
    fields.hex("nonce", probe.nonce.get());
    if probe.is_reply != 0 {
        fields.add("accepts", probe.accepts != 0);
        fields.add("probe_size", probe.probe_size.get());
        let addresses = probe.addresses().map(|address| address.to_string());
        fields.add("addresses", Vec::from_iter(addresses));
    }
}

fn flags(fields: &mut Fields, prologue: Prologue, names: &[(&str, Flags)]) {
    fields.flags("pds_flags", names, |flag| prologue.has(flag));
}

fn request(fields: &mut Fields, request: &Request) {
    fields.add("psn", request.psn().0);
    fields.add("spdcid", request.source().0);
    match request.destination() {
        Destination::Open(id) => fields.add("dpdcid", id.0),
        Destination::Syn { start } => {
            fields.add("start_psn", start.0);
            fields.add("pdc_info", request.dpdcid.get() >> 12);
        }
    }
    let names = [("syn", Flags::SYN), RETX, ("ar", Flags::ACK_REQUEST)];
    flags(fields, request.prologue, &names);
}

fn control(fields: &mut Fields, control: &Control) {
    let start = &control.request;
    fields.code("control", start.prologue.control_type());
    request(fields, start);
    // Only the control packets that can open a PDC set this bit, so its absence says nothing.
    if start.is_rod() {
        fields.add("mode", "ROD");
    }
    fields.add("probe_opaque", control.probe_opaque());
    fields.add("payload", control.payload.get());
}

fn ack(fields: &mut Fields, ack: &Ack) {
    if let Some(psn) = ack.ack_psn() {
        fields.add("psn", psn.0);
    }
    if let Some(opaque) = ack.probe_opaque() {
        fields.add("probe_opaque", opaque);
    }
    fields.add("cack_psn", ack.cack_psn().0);
    fields.add("spdcid", ack.spdcid.get());
    fields.add("dpdcid", ack.dpdcid.get());
    flags(
        fields,
        ack.prologue,
        &[MARKED, RETX, ("probe", Flags::PROBE)],
    );
    let requests = [
        ("clear", Flags::PLEASE_CLEAR),
        ("close", Flags::PLEASE_CLOSE),
    ];
    fields.flags("request", &requests, |flag| ack.prologue.has(flag));
}

fn sack(fields: &mut Fields, ack: &Ack, sack: &Sack) {
    let base = ack.cack_psn().offset(sack.sack_psn_offset.get().into());
    fields.add("sack_psn", base.0);
    if sack.bitmap.get() != 0 {
        fields.hex("sack", sack.bitmap.get());
    }
    fields.add("mpr", sack.mpr);
    fields.add("cc_type", sack.cc_type >> 4);
    if let flags @ 1.. = sack.cc_type & 0xF {
        fields.hex("cc_flags", flags);
    }
}

fn cc_state(fields: &mut Fields, state: CcState) {
    match state {
        CcState::None => {}
        CcState::Nscc(state) => {
            fields.add("service_time", state.service_time.get());
            fields.add("restore_cwnd", state.back_pressure >> 7);
            fields.add("rcv_cwnd_pend", state.back_pressure & 0x7F);
            fields.add("rcvd_bytes", state.rcvd_bytes.get());
            fields.add("ooo_count", state.ooo_count.get());
        }
        CcState::Credit(state) => {
            fields.add("credit", state.credit.get());
            fields.add("ooo_count", state.ooo_count.get());
        }
        CcState::Other(bytes) => fields.hex_bytes("cc_state", bytes),
    }
}

fn nack(fields: &mut Fields, nack: &Nack) {
    fields.add("psn", nack.psn.get());
    fields.add("spdcid", nack.spdcid.get());
    fields.add("dpdcid", nack.dpdcid.get());
    fields.code("nack", nack.code);
    flags(
        fields,
        nack.prologue,
        &[MARKED, RETX, ("rudi", Flags::RUDI)],
    );
    fields.add("vendor_code", nack.vendor_code);
    fields.add("payload", nack.payload.get());
}
