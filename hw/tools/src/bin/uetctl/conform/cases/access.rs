//! The checks of endpoint, job, key, range and right. Most run in both addressing modes.

use uet_wire::ses::{Opcode, ReturnCode};

use super::{BEHAVIOUR, DATA, RETURN_CODES, Rule, SOFT_UE, region_bytes};
use crate::conform::message::Message;
use crate::conform::setup::{Endpoint, REGION, key};
use crate::conform::tester::Tester;
use crate::conform::verdict::{Step, disputed, expect, expect_bytes, skipped};

/// A job that the device does not have.
fn foreign_job(t: &Tester) -> u32 {
    t.device.job ^ 0x80_0000
}

/// A job other than the first that reaches the case's endpoint.
fn other_job(t: &Tester) -> Step<u32> {
    match t.endpoint.is_absolute() {
        true => Ok(foreign_job(t)),
        false => (t.device.second_job).ok_or_else(|| skipped("the device grants only one job")),
    }
}

/// `message` draws the code that some source gives to another job's region.
fn refused_to_other_job(t: &mut Tester, message: Message) -> Step {
    let job = other_job(t)?;
    match t.refusal(|_| message.job(job).match_bits(key::FIRST_JOB_ONLY))? {
        ReturnCode::BAD_MKEY => {
            disputed("it is refused with BAD_MKEY, as in uet-ref-prov and Soft-UE")
        }
        ReturnCode::PERM_VIOLATION => {
            disputed("it is refused with PERM_VIOLATION, as Wireshark has it")
        }
        other => expect("return_code", ReturnCode::BAD_MKEY, other),
    }
}

/// Flips the highest of 12 bits, which names nothing that the serving side has made.
fn elsewhere(number: u16) -> u16 {
    number ^ 0x800
}

/// In both modes.
pub(super) const WRITES: &[Rule] = &[
    Rule {
        name: "write",
        text: "A write may reach the region's last byte, with the least rights that it needs",
        source: BEHAVIOUR,
        script: |t| {
            let offset = REGION.len() - DATA.len();
            t.accepts(|t| t.write(offset, DATA).match_bits(key::WRITE_ONLY))?;
            t.app.expect_region(offset, DATA)
        },
    },
    Rule {
        name: "send",
        text: "A send reaches the endpoint that its PIDonFEP and index name",
        source: BEHAVIOUR,
        script: |t| {
            let buffer = t.post_receive(64)?;
            t.accepts(|t| t.untagged(DATA))?;
            t.app.expect_received(buffer, DATA).map(drop)
        },
    },
    Rule {
        name: "wrong-pid",
        text: "An unknown PIDonFEP draws BAD_PID",
        source: RETURN_CODES,
        script: |t| {
            let pid = elsewhere(t.app.name_of(t.endpoint).pid);
            t.refuses(ReturnCode::BAD_PID, |t| t.write(0, DATA).pid(pid))
        },
    },
    Rule {
        name: "wrong-index",
        text: "An unknown resource index draws BAD_INDEX",
        source: RETURN_CODES,
        script: |t| {
            let index = elsewhere(t.app.name_of(t.endpoint).index);
            t.refuses(ReturnCode::BAD_INDEX, |t| t.write(0, DATA).index(index))
        },
    },
    Rule {
        name: "send-wrong-index",
        text: "A send to an unknown resource index draws BAD_INDEX, and takes no receive",
        source: RETURN_CODES,
        script: |t| {
            let index = elsewhere(t.app.name_of(t.endpoint).index);
            t.post_receive(64)?;
            t.refuses(ReturnCode::BAD_INDEX, |t| t.untagged(DATA).index(index))
        },
    },
    Rule {
        name: "wrong-key",
        text: "A key that selects no region draws BAD_MKEY. All 48 bits of the RKEY count",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::BAD_MKEY, |t| {
                t.write(0, DATA).match_bits(key::OPEN ^ 1 << 47)
            })
        },
    },
    Rule {
        name: "closed-region",
        text: "The key of a closed region draws BAD_MKEY",
        source: RETURN_CODES,
        script: |t| {
            t.open()?;
            t.app.close_regions()?;
            t.refuses(ReturnCode::BAD_MKEY, |t| t.write(0, DATA))
        },
    },
    Rule {
        name: "past-end",
        text: "A write that ends one byte past the region draws BAD_ADDR",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::BAD_ADDR, |t| {
                t.write(REGION.len() - DATA.len() + 1, DATA)
            })
        },
    },
    Rule {
        name: "offset-wraps",
        text: "An offset whose sum with the length wraps around draws BAD_ADDR",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::BAD_ADDR, |t| {
                t.write(0, DATA).buffer_offset(u64::MAX - 7)
            })
        },
    },
    Rule {
        name: "atomic-past-end",
        text: "An atomic beyond the region draws BAD_ADDR",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::BAD_ADDR, |t| {
                t.increment().buffer_offset(REGION.len() as u64)
            })
        },
    },
    Rule {
        name: "write-right",
        text: "A write to a read-only region draws OP_VIOLATION",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::OP_VIOLATION, |t| {
                t.write(0, DATA).match_bits(key::READ_ONLY)
            })
        },
    },
    Rule {
        name: "atomic-write-right",
        text: "An atomic on a read-only region draws OP_VIOLATION",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::OP_VIOLATION, |t| {
                t.increment().match_bits(key::READ_ONLY)
            })
        },
    },
    Rule {
        name: "atomic-read-right",
        text: "An atomic needs both rights, so a write-only region draws OP_VIOLATION",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::OP_VIOLATION, |t| {
                t.increment().match_bits(key::WRITE_ONLY)
            })
        },
    },
    Rule {
        name: "any-job-region",
        text: "A region with no job of its own admits each job that reaches its endpoint",
        source: SOFT_UE,
        script: |t| {
            let job = other_job(t)?;
            t.accepts(|t| t.write(0, DATA).job(job))?;
            t.app.expect_region(0, DATA)
        },
    },
    Rule {
        name: "one-job-region",
        text: "A region with a job of its own admits that job",
        source: SOFT_UE,
        script: |t| {
            t.accepts(|t| t.write(0, DATA).match_bits(key::FIRST_JOB_ONLY))?;
            t.app.expect_region(0, DATA)
        },
    },
    Rule {
        name: "other-jobs-region",
        text: "A write to another job's region is refused. The code is disputed",
        source: RETURN_CODES,
        script: |t| {
            let write = t.write(0, DATA);
            refused_to_other_job(t, write)
        },
    },
];

pub(super) const RELATIVE: &[Rule] = &[
    Rule {
        name: "unknown-job",
        text: "A job that the fabric endpoint does not know draws BAD_JOB_ID",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::BAD_JOB_ID, |t| {
                t.write(0, DATA).job(foreign_job(t))
            })
        },
    },
    Rule {
        name: "send-unknown-job",
        text: "A send in an unknown job draws BAD_JOB_ID, and takes no receive",
        source: RETURN_CODES,
        script: |t| {
            t.post_receive(64)?;
            t.refuses(ReturnCode::BAD_JOB_ID, |t| {
                t.untagged(DATA).job(foreign_job(t))
            })
        },
    },
];

pub(super) const ABSOLUTE: &[Rule] = &[
    Rule {
        name: "send-any-job",
        text: "A receive that is open to any job takes a send from a job unknown here",
        source: SOFT_UE,
        script: |t| {
            let buffer = t.post_receive(64)?;
            t.accepts(|t| t.untagged(DATA).job(foreign_job(t)))?;
            t.app.expect_received(buffer, DATA).map(drop)
        },
    },
    Rule {
        name: "send-other-job",
        text: "A send to another job's receive draws PERM_VIOLATION",
        source: RETURN_CODES,
        script: |t| {
            t.endpoint = Endpoint::Private;
            t.post_receive(64)?;
            t.refuses(ReturnCode::PERM_VIOLATION, |t| {
                t.untagged(DATA).job(foreign_job(t))
            })
        },
    },
];

/// In both modes.
pub(super) const READS: &[Rule] = &[
    Rule {
        name: "read",
        text: "A read may reach the region's last byte, with the least rights that it needs",
        source: BEHAVIOUR,
        script: |t| {
            let offset = REGION.len() - 64;
            let ack = t.accepts(|t| t.read(offset, 64).match_bits(key::READ_ONLY))?;
            expect_bytes(
                "the data",
                &region_bytes(offset, 64),
                &t.read_responses(ack, 64)?[0].data,
            )
        },
    },
    Rule {
        name: "read-wrong-key",
        text: "A read with a key that selects no region draws BAD_MKEY",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::BAD_MKEY, |t| {
                t.read(0, 8).match_bits(key::UNKNOWN)
            })
        },
    },
    Rule {
        name: "read-past-end",
        text: "A read that ends one byte past the region draws BAD_ADDR",
        source: RETURN_CODES,
        script: |t| t.refuses(ReturnCode::BAD_ADDR, |t| t.read(REGION.len() - 7, 8)),
    },
    Rule {
        name: "read-right",
        text: "A read of a write-only region draws OP_VIOLATION",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::OP_VIOLATION, |t| {
                t.read(0, 8).match_bits(key::WRITE_ONLY)
            })
        },
    },
    Rule {
        name: "fetch-right",
        text: "A fetching atomic on a write-only region draws OP_VIOLATION",
        source: RETURN_CODES,
        script: |t| {
            t.refuses(ReturnCode::OP_VIOLATION, |t| {
                t.increment()
                    .opcode(Opcode::FETCHING_ATOMIC)
                    .match_bits(key::WRITE_ONLY)
            })
        },
    },
    Rule {
        name: "read-other-jobs-region",
        text: "A read of another job's region is refused. The code is disputed",
        source: RETURN_CODES,
        script: |t| {
            let read = t.read(0, 8);
            refused_to_other_job(t, read)
        },
    },
];
