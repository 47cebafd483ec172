//! The objects that admin commands make.

pub(crate) mod context;
pub(crate) mod counter;
pub(crate) mod cq;
pub(crate) mod endpoint;
pub(crate) mod incidents;
pub(crate) mod region;

use context::{Context, ContextKey};
use uet_regmap::ids::EndpointId;

use crate::late::Lateness;
use crate::table::Table;

#[derive(Default)]
pub(crate) struct Objects {
    pub contexts: Table<ContextKey, Context>,
    pub endpoints: endpoint::Endpoints,
    pub regions: region::Regions,
    pub cqs: cq::Cqs,
    pub counters: counter::Counters,
    pub incidents: incidents::Incidents,
    pub late: Lateness,
}

impl Objects {
    pub fn is_empty(&self) -> bool {
        self.contexts.is_empty()
            && self.endpoints.table.is_empty()
            && self.regions.table.is_empty()
            && self.cqs.table.is_empty()
            && self.counters.table.is_empty()
    }

    /// None once the endpoint has been destroyed.
    pub fn context_of(&mut self, endpoint: EndpointId) -> Option<&mut Context> {
        (self.contexts).get_mut(self.endpoints.table.get(endpoint)?.context)
    }
}
