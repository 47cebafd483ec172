//! What a NIC needs when its functions belong to other processes.

use uet_regmap::ids::JobId;
use uet_regmap::status::Status;

use super::Nic;
use crate::FunctionId;

impl Nic {
    /// Stops a function's contexts that hold or use a job.
    pub fn cut_off(&mut self, id: FunctionId, job: JobId) {
        for context in self.functions[id.0].running() {
            if context.jobs.contains_key(&job) || self.ses.uses_job(context.key, job) {
                context.fault = Some(Status::JOB_DENIED);
                self.ses.cut_off(context.key);
            }
        }
        self.stop_faulty();
    }

    /// The functions whose completions wait for room in a ring. Making room raises no event, so
    /// their drivers must wake a NIC that sleeps.
    pub fn backlogged(&self) -> Vec<FunctionId> {
        (self.ses.backlogged())
            .filter_map(|context| Some(self.hosts.owner(context)?.0))
            .collect()
    }
}
