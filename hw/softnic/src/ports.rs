//! The NIC's home ports: who uses each, and when it closes.

use std::io;
use std::time::Duration;

use uet_link::{Instant, Link, PortId};

/// How long a port outlives its last user, at most, to deliver and acknowledge what is left.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

struct Port {
    id: PortId,
    number: u16,
    /// Endpoints and, for its own port, the NIC.
    users: u32,
    /// With no user, it closes when its PDCs have, or at this time.
    closes_by: Instant,
}

#[derive(Default)]
pub(crate) struct Ports {
    open: Vec<Port>,
    /// The id and number of the port for endpoints that ask for none, once it is open.
    own: Option<(PortId, u16)>,
}

impl Ports {
    /// Opens the NIC's own port, any free one for 0.
    pub fn open_own(&mut self, link: &mut dyn Link, number: u16) -> io::Result<(PortId, u16)> {
        let port = self.join(link, Some(number), false)?;
        Ok(*self.own.insert(port))
    }

    /// The NIC must then [leave](Self::leave) the port.
    pub fn take_own(&mut self) -> Option<PortId> {
        self.own.take().map(|(id, _)| id)
    }

    /// Adds a user to the NIC's own port, or to that with a number. That may open it, or take it
    /// back while it is closing.
    pub fn join(
        &mut self,
        link: &mut dyn Link,
        number: Option<u16>,
        is_wildcard: bool,
    ) -> io::Result<(PortId, u16)> {
        let number = match (number, self.own) {
            (Some(number), _) | (None, Some((_, number))) => number,
            (None, None) => self.open_own(link, 0)?.1,
        };
        if let Some(port) = self.open.iter_mut().find(|port| port.number == number) {
            (port.users, port.closes_by) = (port.users + 1, Instant::NEVER);
            return Ok((port.id, number));
        }
        let (id, number) = match is_wildcard {
            true => link.open_wildcard_port(number),
            false => link.open_port(number),
        }?;
        self.open.push(Port {
            id,
            number,
            users: 1,
            closes_by: Instant::NEVER,
        });
        Ok((id, number))
    }

    /// Says whether that was the port's last user.
    pub fn leave(&mut self, now: Instant, id: PortId) -> bool {
        let Some(port) = self.open.iter_mut().find(|port| port.id == id) else {
            return false;
        };
        port.users -= 1;
        if port.users == 0 {
            port.closes_by = now + CLOSE_TIMEOUT;
        }
        port.users == 0
    }

    /// Forgets a port with no user, if it `is_drained` or has run out of time.
    pub fn take_closed(
        &mut self,
        now: Instant,
        is_drained: impl Fn(PortId) -> bool,
    ) -> Option<PortId> {
        let is_done =
            |port: &Port| port.users == 0 && (port.closes_by <= now || is_drained(port.id));
        let position = self.open.iter().position(is_done)?;
        Some(self.open.swap_remove(position).id)
    }

    pub fn deadline(&self) -> Instant {
        let deadlines = self.open.iter().map(|port| port.closes_by);
        deadlines.fold(Instant::NEVER, Instant::min)
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }
}
