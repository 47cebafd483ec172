//! The short way for most packets of a long transfer, which change nothing of its state but the
//! bytes that remain.

use uet_wire::ses::Opcode;

use super::{Inbound, Position, Request, Sink, Target};
use crate::Host;
use crate::dispatch::Env;

impl Target {
    /// Takes `first` if it is such a packet, and then as many of the `later` bodies as follow it.
    /// Returns how many packets that made.
    #[inline(always)]
    pub fn take_middles<'a>(
        &mut self,
        env: &mut Env<'_, impl Host>,
        (first, position): (&Request<'a>, Position),
        later: impl Iterator<Item = &'a [u8]>,
        batch: &[u8],
    ) -> u32 {
        let inbound = self.inbound.get_mut(&(position.pdc, first.message_id()));
        let Some(inbound) = inbound.filter(|inbound| inbound.has_in_its_middle(first)) else {
            return 0;
        };
        let most = (inbound.remaining - 1) / first.span;
        let requests = first.and_followers(later).take(most as usize);
        let mut count = 0;
        match &inbound.sink {
            &Sink::Message(key) => {
                self.staging.flush(env.host, batch);
                let (host, message) = (
                    &mut self.gather.before(env.host, key),
                    &mut self.messages[key],
                );
                for request in requests {
                    message.fill(host, &self.receives, &request);
                    count += 1;
                }
            }
            &Sink::Read(key) if self.replies.has_room(position.backlog) => {
                count = requests.count() as u32;
                (self.replies).request(env.objects, key, first.offset, count * first.span);
            }
            Sink::Access(grant) if inbound.opcode == Opcode::WRITE => {
                for request in requests {
                    let (to, psn) = (grant.place_of(env.objects, &request), position.psn + count);
                    let position = Position { psn, ..position };
                    if !self.staging.stage(env.host, batch, to, &request, position) {
                        break;
                    }
                    count += 1;
                }
            }
            _ => {}
        }
        inbound.remaining -= count * first.span;
        count
    }
}

impl Inbound {
    #[inline]
    fn has_in_its_middle(&self, request: &Request<'_>) -> bool {
        (self.opcode, self.length) == (request.opcode(), request.length())
            && request.offset > 0
            && request.span < self.remaining
            && !request.is_void()
    }
}
