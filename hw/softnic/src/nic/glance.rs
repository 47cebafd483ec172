//! Taking a partner's lone message at a [glance](crate::net::Socket::glance).

use uet_pds::{Arrival, Instant, PortId};

use super::Nic;
use super::parking::Landed;
use crate::net::{Glance, PARTNER, Port, Reads};

impl Nic {
    /// None if the partner's socket must be read properly.
    #[inline(always)]
    pub(super) fn glance(&mut self, now: Instant, port: PortId) -> Option<Reads> {
        if !self.ingress.may_glance || self.ingress.parked.is_some() {
            return None;
        }
        let tries = self.network.port_mut(port).partner.glances()?;
        if self.network.socket(port, PARTNER)?.holds_glanced() {
            self.read_batch(now, port, PARTNER);
        }
        let Port {
            sockets, partner, ..
        } = &mut self.network.ports[port.0.into()];
        let socket = sockets[PARTNER].as_mut().filter(|s| s.invites_a_glance())?;
        let len = match socket.glance(&mut self.ingress.buffer, tries) {
            Glance::Nothing => return Some(Reads::NONE),
            Glance::Message(len) => len,
            Glance::Other => return None,
            Glance::Error => {
                self.network.errors_pending = true;
                return None;
            }
        };
        let source = partner.source().expect("a partner's socket has a source");
        partner.heard(source, false);
        self.network.received.count(1, len);
        let arrival = Arrival {
            port,
            source,
            marked: false,
            trim: None,
        };
        let landed = Landed {
            arrival,
            len,
            segment: len,
        };
        self.take_batch(now, &landed);
        Some(Reads::SOME)
    }
}
