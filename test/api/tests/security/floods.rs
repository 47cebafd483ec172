//! Floods of bad packets cost no memory, and stop no transfer.

use uet_api_tests::prelude::*;
use uet_wire::pds::NextHeader;
use uet_wire::tss::Header;
use zerocopy::IntoBytes;

use super::tape::*;
use super::*;
use crate::cases::*;
use crate::failures::by_hand::{JOB, syn};

tests! {
    a_flood_leaves_nothing_behind,
}

const ROUNDS: usize = 200;
const EACH: usize = 100;

fn a_flood_leaves_nothing_behind() {
    Relay::jumbo();
    let (sender, mut random) = (Cipher::with(turn_tss_on()), random());
    let (tape, (a, b)) = (Tape::start(Action::Deliver), pair());
    a.assert_works_with(&b);
    let (real_syn, total) = (tape.first_to(&b), number(0));
    Relay::get().heal();
    let (flow, _region) = (real_syn.flow(), b.expose(&total, KEY));
    a.add(0, KEY).done();
    let (memory, pdcs) = (usage::resident(), b.domain.statistic("pdcs_open"));
    let nacks = b.domain.statistic("tx_nacks");
    for round in 0..ROUNDS {
        let (op, mut forged, mut syns) = (a.add(1, KEY).post(), Vec::new(), Vec::new());
        for index in 0..EACH {
            let noise = pattern(random.u64(1..), 0, random.usize(1..200));
            let job = [JOB, random.u32(..1 << 24)][index % 2];
            let header = Header::new(job, random.bool(), random.u32(..), random.u64(..));
            let well_formed = [header.as_bytes(), &noise, &[0; 16]].concat();
            forged.extend([&noise, &well_formed].map(|bytes| real_syn.forged(&flow, bytes)));
            // As from a recording of very many PDCs. Each asks for its Start_PSN, and gets no further.
            let header = syn(
                (1 + round * EACH + index) as u16,
                NextHeader::STANDARD_REQUEST,
            );
            let sealed = sender.seal(&flow, JOB, header.as_bytes());
            syns.extend([real_syn.forged(&flow, &sealed), real_syn.clone()]);
        }
        play_in_vain(&forged, &b);
        play(&syns, &b);
        op.done();
        assert!(b.domain.statistic("pdcs_open") <= pdcs);
    }
    let growth = usage::resident().saturating_sub(memory);
    assert!(growth < 2 * MIB, "memory grew by {growth} bytes");
    assert!(b.domain.statistic("tx_nacks") - nacks >= (ROUNDS * EACH / 2) as u64);
    assert_eq!(total.word(), ROUNDS as u64);
    a.assert_works_with(&b);
}
