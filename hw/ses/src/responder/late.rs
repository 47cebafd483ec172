//! Messages and writes that have arrived whole, and wait for [late copies](crate::late).

use uet_regmap::completion::Completion;
use uet_regmap::ids::{EndpointId, RegionId};
use uet_regmap::status::Status;

use super::Responder;
use super::access::Grant;
use super::receive::Slot;
use crate::objects::Objects;

#[derive(Default)]
pub(super) struct Landing {
    messages: Vec<(Slot, Completion)>,
    /// The PDC of each is suspended, so its initiator has not heard of it either.
    pub writes: Vec<Grant>,
}

impl Responder {
    /// Keeps the end of a message for later, if its bytes may be among the late ones. An error need
    /// not wait, since the driver waits for all copies before it reports one.
    #[cold]
    pub(super) fn hold_message(&mut self, slot: Slot, about: Completion) -> bool {
        let waits = about.status == Status::OK && !self.receives[slot.receive].memory.is_host();
        self.landing.messages.extend(waits.then_some((slot, about)));
        waits
    }

    /// Announces the writes to a region that is closing. The driver waits for their bytes.
    pub(super) fn announce_held_writes(&mut self, objects: &mut Objects, region: RegionId) {
        let writes = (self.landing.writes).extract_if(.., |grant| grant.region == region);
        writes.for_each(|grant| grant.announce(objects));
    }

    pub fn on_copies_landed(&mut self, objects: &mut Objects, has_lost_write: bool) {
        let Landing { messages, writes } = std::mem::take(&mut self.landing);
        let mut status = Status::OK;
        if has_lost_write {
            status = Status::LOCAL_FAULT;
            for message in self.messages.values_mut() {
                if (message.slot()).is_some_and(|at| !self.receives[at.receive].memory.is_host()) {
                    message.fail(status);
                }
            }
        } else {
            writes.iter().for_each(|grant| grant.announce(objects));
        }
        for (slot, about) in messages {
            self.close_slot(objects, slot, Completion { status, ..about });
        }
    }

    /// Drops those of a closing endpoint. Shared receives live on, and so get their slots back.
    pub(super) fn drop_held_messages(&mut self, objects: &mut Objects, id: EndpointId) {
        let held = &mut self.landing.messages;
        let dropped: Vec<_> = held
            .extract_if(.., |(_, about)| about.endpoint == id)
            .collect();
        if objects.endpoints[id].matcher != id {
            for (slot, about) in dropped {
                let status = Status::CANCELLED;
                self.close_slot(objects, slot, Completion { status, ..about });
            }
        }
    }
}
