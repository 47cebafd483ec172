//! The window of PSNs that a receiver takes.

use uet_wire::Psn;
use uet_wire::pds::{MAX_SYN_OFFSET, MPR_UNIT, NackCode};

use super::{BEHAVIOUR, BOTH_PROVIDERS, Rule, expect_increments};
use crate::conform::tester::Tester;
use crate::conform::verdict::{Step, disputed, mismatch, skipped};

/// Opens the PDC, and returns the highest PSN that the device takes.
fn open_to_edge(t: &mut Tester) -> Step<Psn> {
    let ack = t.open()?;
    match ack.sack()?.mpr {
        0 => Err(skipped("the device sends mpr 0, so it states no window")),
        mpr => Ok(ack.cack() + u32::from(mpr) * MPR_UNIT),
    }
}

pub(super) const RULES: &[Rule] = &[
    Rule {
        name: "edge",
        text: "A receiver takes any PSN up to CACK + 128 mpr",
        source: BEHAVIOUR,
        script: |t| {
            t.pdc.next = open_to_edge(t)?;
            t.accepts(Tester::increment)?;
            expect_increments(t, 1)
        },
    },
    Rule {
        name: "far-beyond",
        text: "A PSN far beyond the window does not run. Its answer is disputed",
        source: BEHAVIOUR,
        script: |t| {
            t.open()?;
            // No mpr offers this much. CLEAR_PSN must stay within its offset's reach.
            t.pdc.next += 255 * MPR_UNIT + 1;
            let packet = t.packet(Tester::increment);
            let sent = t.send(&packet)?;
            let answer = t.answer_if_any(sent)?;
            t.app.expect_untouched()?;
            match answer {
                None => disputed("it is dropped, as in UEC-Notes and Soft-UE"),
                Some(Err(nack)) => disputed(format!(
                    "it draws NACK {:?}, and uet-ref-prov sends a NACK too",
                    nack.code
                )),
                Some(Ok(_)) => Err(mismatch("the answer", "none or a NACK", "an ACK")),
            }
        },
    },
    Rule {
        name: "syn-beyond",
        text: "A syn past Start_PSN plus the window draws NACK INVALID_SYN",
        source: BOTH_PROVIDERS,
        script: |t| {
            if open_to_edge(t)? - t.pdc.start >= MAX_SYN_OFFSET as i32 {
                return Err(skipped("the device's window is wider than psn_offset"));
            }
            t.new_pdc();
            t.pdc.next += MAX_SYN_OFFSET;
            let packet = t.packet(Tester::increment);
            t.exchange_nack(&packet, NackCode::INVALID_SYN)?;
            t.app.expect_untouched()
        },
    },
];
