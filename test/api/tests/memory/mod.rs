//! Regions, keys and jobs.

mod accelerator;
mod bulk;
mod jobs;
mod late_copies;
mod lifetime;
mod model;
mod refusals;
mod regions;
mod subregions;

pub fn tests() -> Vec<uet_api_tests::runner::Test> {
    let topics = [
        model::tests(),
        refusals::tests(),
        regions::tests(),
        subregions::tests(),
        bulk::tests(),
        jobs::tests(),
        lifetime::tests(),
        accelerator::tests(),
        late_copies::tests(),
    ];
    topics.into_iter().flatten().collect()
}
