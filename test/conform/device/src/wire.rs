//! Answers as hardware does: with the request's entropy and encapsulation, to the one port.

use std::collections::HashMap;

use etherparse::IpNumber;

use crate::packet::{PORT, Packet};

#[derive(Default)]
pub struct Wire {
    /// How the last packet of each of the peer's PDCs came.
    latest: HashMap<u16, (IpNumber, u16)>,
}

impl Wire {
    /// The NIC sees every packet come over UDP from the standard port, and so answers there.
    pub fn receive(&mut self, packet: &mut Packet) {
        let source =
            (packet.request().map(|it| it.spdcid)).or(packet.control().map(|it| it.spdcid));
        if let Some(id) = source {
            (self.latest).insert(id.get(), (packet.ip.protocol, packet.entropy));
        }
        (packet.ip.protocol, packet.entropy) = (IpNumber::UDP, PORT);
    }

    pub fn transmit(&self, packet: &mut Packet) {
        let answered = (packet.ack().map(|it| it.dpdcid)).or(packet.nack().map(|it| it.dpdcid));
        if let Some(&arrival) = answered.and_then(|id| self.latest.get(&id.get())) {
            (packet.ip.protocol, packet.entropy) = arrival;
        }
    }
}
