//! The short way for sends that come in one packet and find a receive, which leave no state behind.

use uet_pds::Path;
use uet_wire::ses::{Response, StandardRequest};

use super::heading::Heading;
use super::message::admit;
use super::{Request, Target};
use crate::Host;
use crate::dispatch::Env;

impl Target {
    /// Ends such sends, up to the first packet that is none. Returns how many that made, and
    /// the response to the last. No write may be staged.
    #[inline(always)]
    pub fn take_expected<'a>(
        &mut self,
        env: &mut Env<'_, impl Host>,
        path: &Path,
        (first, mut later): (&'a [u8], impl Iterator<Item = &'a [u8]>),
    ) -> (u32, Option<Response>) {
        let (mut count, mut last, mut next) = (0, None, Some(first));
        while let Some(send) = next.and_then(StandardRequest::parse_whole_send)
            && let request = Request::whole(send, path)
            && self.place_if_expected(env, &request)
        {
            (count, last, next) = (count + 1, Some(request), later.next());
        }
        (count, last.map(|request| request.default_response()))
    }

    #[inline(always)]
    fn place_if_expected(&mut self, env: &mut Env<'_, impl Host>, request: &Request<'_>) -> bool {
        let objects = &mut *env.objects;
        let Ok(id) = admit(objects, request) else {
            return false;
        };
        let heading = Heading::of(request);
        let Some(slot) = self.find_slot(objects, id, &heading) else {
            return false;
        };
        self.place_whole(env, (id, slot), &heading, request.payload);
        true
    }
}
