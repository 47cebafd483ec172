use std::collections::VecDeque;

use super::*;
use crate::{Entropy, Interface, Path, PortId};

fn ring() -> (Writer, Reader, Vec<u8>) {
    let writer = Writer::new().unwrap();
    let reader = Reader::new(writer.file()).unwrap();
    (writer, reader, vec![0; MAX_BURST_BYTES])
}

fn write(writer: &mut Writer, bytes: &[u8]) -> Result<Signals, WriteError> {
    let path = Path::new(PortId(0), (Interface::LOOPBACK.ip, 1).into());
    let burst = TxBurst::new(&path, Entropy::HOME, bytes, bytes.len());
    writer.write(&burst, Copier::Processor, 0..bytes.len())
}

#[test]
fn records_of_any_size_come_out_whole_and_in_order() {
    let (mut writer, mut reader, mut buffer) = ring();
    let (mut rng, mut unread, mut refusals) = (fastrand::Rng::with_seed(1), VecDeque::new(), 0);
    for step in 0..20_000 {
        // The ring fills and empties by turns.
        if rng.u8(..10) < [7, 3][step / 1000 % 2] {
            let longest = [1, 56, 57, 4000, MAX_BURST_BYTES][rng.usize(..5)];
            let bytes = vec![rng.u8(..); rng.usize(1..=longest)];
            match write(&mut writer, &bytes) {
                Ok(_) => unread.push_back(bytes),
                Err(_) => refusals += 1,
            }
            assert!(!unread.is_empty(), "an empty ring refused a record");
        } else {
            let record = reader.read(&mut buffer).unwrap();
            assert!(record.map(|r| &buffer[..r.len]) == unread.pop_front().as_deref());
        }
    }
    assert!(refusals > 0);
}

#[test]
fn each_side_is_woken_once_and_only_if_it_asked() {
    let (mut writer, mut reader, mut buffer) = ring();
    let signals = |doorbell, wake| Ok(Signals { doorbell, wake });
    assert_eq!(write(&mut writer, b"a"), signals(true, false));
    reader.set_polled(true);
    reader.prepare_to_sleep();
    assert_eq!(write(&mut writer, b"b"), signals(false, true));
    assert_eq!(write(&mut writer, b"c"), signals(false, false));
    let mut wakes_writer = || reader.read(&mut buffer).unwrap().unwrap().wakes_writer;
    assert!(!wakes_writer());
    assert!(writer.prepare_to_sleep(100));
    assert!(wakes_writer() && !wakes_writer());
}

#[test]
fn a_word_that_no_writer_makes_is_refused() {
    let word = |len: u64, segment_size: u64| len << 32 | segment_size;
    for (head, word) in [
        (0, word(0, 1)),
        (0, word(8, 0)),
        (0, word(8, 9)),
        (0, word(65, 1)),
        (0, word(65_508, 65_508)),
        (0, WRAP),
        (64, WRAP),
        (CAPACITY - 64, word(1, 1)),
    ] {
        let (writer, _, mut buffer) = ring();
        writer.ring.header(head).store(word, SeqCst);
        writer.ring.head().store(head as u32, SeqCst);
        let result = Reader::at_head(writer.ring).unwrap().read(&mut buffer);
        assert_eq!(result, Err(Corrupt), "{word:#x} at {head}");
    }
}

#[test]
fn the_writer_gets_back_what_was_not_read() {
    let (mut writer, mut reader, mut buffer) = ring();
    for bytes in ["one", "two", "three"] {
        write(&mut writer, bytes.as_bytes()).unwrap();
    }
    reader.read(&mut buffer).unwrap();
    let (mut unread, ring) = (Vec::new(), writer.ring.clone());
    writer.take_unread(&mut buffer, |bytes, _| unread.push(bytes.to_vec()));
    assert_eq!(unread, [&b"two"[..], b"three"]);
    assert!(
        Reader::at_head(ring).unwrap().is_empty(),
        "a late reader gets them too"
    );
}
