//! The cases. Each names a rule, says who describes it, and plays the exchange that shows it.

mod access;
mod ack;
mod atomic;
mod crc;
mod deferral;
mod duplicate;
mod ecn;
mod header;
mod initiator;
mod nack;
mod order;
mod pdc;
mod read;
mod recovery;
mod rendezvous;
mod rudi;
mod send;
mod tag;
mod trim;
mod window;
mod wire;
mod write;

use anyhow::{Result, bail};

use super::setup::Profile::{self, AiBase, AiFull, Hpc};
use super::setup::{Endpoint, REGION, initial};
use super::tester::Tester;
use super::verdict::Step;

// The public implementations that describe each part of UET.
const LAYOUTS: &str = "uet-ref-prov, Wireshark, XDP2, Soft-UE";
const BEHAVIOUR: &str = "uet-ref-prov, UEC-Notes, Soft-UE";
const FABRIC: &str = "UEC-Notes, Soft-UE";
const NSCC: &str = "uet-htsim, UEC-Notes, Soft-UE";
const RETURN_CODES: &str = "Wireshark, uet-ref-prov, Soft-UE";
const BOTH_PROVIDERS: &str = "uet-ref-prov, Soft-UE";
const REFERENCE: &str = "uet-ref-prov";
const SOFT_UE: &str = "Soft-UE";

const DATA: &[u8] = b"Ultra Ethernet Transport";
const OTHER_DATA: &[u8] = b"a second, other payload.";
const TAG: u64 = 0x8877_6655_4433_2211;
const HEADER_DATA: u64 = 0xF1E2_D3C4_B5A6_9788;

struct Rule {
    name: &'static str,
    text: &'static str,
    source: &'static str,
    script: fn(&mut Tester) -> Step,
}

/// In the order of a bring-up: each group leans on those before it.
const GROUPS: &[(Profile, &str, Endpoint, &[Rule])] = {
    use Endpoint::{Absolute, Relative};
    &[
        (AiBase, "pdc", Relative, pdc::RULES),
        (AiBase, "ack", Relative, ack::RULES),
        (AiBase, "write", Relative, write::RULES),
        (AiBase, "send", Relative, send::RULES),
        (AiBase, "atomic", Relative, atomic::PLAIN),
        (AiBase, "header", Relative, header::STANDARD),
        (AiBase, "duplicate", Relative, duplicate::RULES),
        (AiBase, "order", Relative, order::RULES),
        (AiBase, "window", Relative, window::RULES),
        (AiBase, "nack", Relative, nack::RULES),
        (AiBase, "ecn", Relative, ecn::RULES),
        (AiBase, "trim", Relative, trim::RULES),
        (AiBase, "crc", Relative, crc::RULES),
        (AiBase, "wire", Relative, wire::RULES),
        (AiBase, "relative", Relative, access::WRITES),
        (AiBase, "relative", Relative, access::RELATIVE),
        (AiBase, "absolute", Absolute, access::WRITES),
        (AiBase, "absolute", Absolute, access::ABSOLUTE),
        (AiBase, "initiator", Relative, initiator::BASE),
        (AiBase, "recovery", Relative, recovery::RULES),
        (AiFull, "read", Relative, read::RULES),
        (AiFull, "fetch", Relative, atomic::FETCHING),
        (AiFull, "tag", Relative, tag::EXACT),
        (AiFull, "relative", Relative, access::READS),
        (AiFull, "absolute", Absolute, access::READS),
        (AiFull, "deferral", Relative, deferral::RULES),
        (AiFull, "initiator", Relative, initiator::FULL),
        (Hpc, "fetch", Relative, atomic::COMPARING),
        (Hpc, "tag", Relative, tag::HPC),
        (Hpc, "header", Relative, header::SHORT),
        (Hpc, "rudi", Relative, rudi::RULES),
        (Hpc, "rendezvous", Relative, rendezvous::RULES),
    ]
};

pub struct Case {
    pub name: String,
    /// The least that requires it.
    pub profile: Profile,
    pub rule: &'static str,
    pub source: &'static str,
    pub endpoint: Endpoint,
    pub script: fn(&mut Tester) -> Step,
}

fn all() -> impl Iterator<Item = Case> {
    GROUPS
        .iter()
        .flat_map(|&(profile, group, endpoint, rules)| {
            rules.iter().map(move |rule| Case {
                name: format!("{group}/{}", rule.name),
                profile,
                rule: rule.text,
                source: rule.source,
                endpoint,
                script: rule.script,
            })
        })
}

/// The cases whose name has one of the `filters` in it, or with no filter all.
pub fn select(filters: &[String]) -> Result<Vec<Case>> {
    let fits = |case: &Case, filter: &String| case.name.contains(&filter.trim().to_lowercase());
    if let Some(idle) = (filters.iter()).find(|filter| !all().any(|case| fits(&case, filter))) {
        let mut groups: Vec<_> = GROUPS.iter().map(|group| group.1).collect();
        groups.sort_unstable();
        groups.dedup();
        bail!(
            "no case has {idle:?} in its name; the groups are {}",
            groups.join(", ")
        );
    }
    let is_chosen = |case: &Case| filters.is_empty() || filters.iter().any(|it| fits(case, it));
    Ok(all().filter(is_chosen).collect())
}

/// Data in which no two packets are alike.
fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|at| !((at % 241) as u8)).collect()
}

/// Three packets, the last of them short.
fn long_data(t: &Tester) -> Vec<u8> {
    pattern(2 * t.mtu() + 100)
}

/// What the region holds when a case begins.
fn region_bytes(offset: usize, length: usize) -> Vec<u8> {
    initial(REGION)[offset..][..length].to_vec()
}

/// [`Tester::increment`] has run so many times.
fn expect_increments(t: &mut Tester, count: u8) -> Step {
    t.app.expect_region(0, &[region_bytes(0, 1)[0] + count])
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    #[test]
    fn no_two_cases_share_a_capture_file() {
        let mut names = HashSet::new();
        for case in super::all() {
            assert!(names.insert(case.name.replace('/', "-")), "{}", case.name);
        }
    }
}
