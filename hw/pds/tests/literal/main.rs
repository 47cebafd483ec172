//! What the sublayer makes of literal bytes, and the bytes that it answers with.
//!
//! The packets are written from UET's layouts, and no encoder of ours has a part in them. The other
//! end's PDC is 0a0b, `OURS` stands for the id that this end has drawn, and Start_PSN is 0x100.

mod controls;
mod credit;
mod nacks;
#[path = "../common/nic.rs"]
mod nic;

use std::time::Duration;

use nic::{Nic, Packet};
use uet_pds::{Arrival, Config, Instant, PdcHandle, SecureDomain};

/// A ROD request with syn that asks for an ACK. `+` stands for the body of a request.
const SYN: &str = "198c ffff 00000100 0a0b 0000 +";
const ACK_OF_SYN: &str =
    "4000 0000 00000100 OURS 0a0b 00 08 0001 0000000000000000 0001 00 000001 0000";

struct End {
    nic: Nic,
    /// What the network says of the next packets.
    arrival: Arrival,
    id: Option<String>,
    /// The route of each packet that it has sent.
    routes: Vec<u16>,
}

fn config() -> Config {
    Config {
        start_psns: 0x100..=0x100,
        ..Config::new(1)
    }
}

impl End {
    fn new(config: Config) -> Self {
        let nic = Nic::with(config, SecureDomain::NONE, Instant(1));
        Self {
            arrival: nic.arrival(),
            nic,
            id: None,
            routes: Vec::new(),
        }
    }

    /// A target that has taken [`SYN`].
    fn target() -> Self {
        let mut target = Self::new(config());
        expect(target.take(SYN), &[ACK_OF_SYN]);
        target
    }

    /// An initiator whose first request has been acknowledged.
    fn initiator() -> (Self, PdcHandle) {
        let mut initiator = Self::new(config());
        let pdc = initiator.nic.open();
        expect(initiator.send(pdc, 8), &["198c ffff 00000100 OURS 0000 +"]);
        expect(initiator.take("3800 0000 00000100 0a0b OURS"), &[]);
        assert_eq!(initiator.nic.log.completed, [8]);
        (initiator, pdc)
    }

    /// Sends a message, whose number is its length.
    fn send(&mut self, pdc: PdcHandle, length: u32) -> Vec<String> {
        self.nic.submit(pdc, length, length);
        let sent = self.nic.transmit();
        self.as_text(sent)
    }

    fn take(&mut self, text: &str) -> Vec<String> {
        let text = (text.replace("OURS", self.id.as_deref().unwrap_or("none")))
            .replace('+', &"00".repeat(size_of::<nic::Piece>()));
        let sent = self.nic.answer(&[Packet {
            bytes: hex::decode(text.replace(' ', "")).unwrap(),
            arrival: self.arrival,
            entropy: Default::default(),
        }]);
        self.as_text(sent)
    }

    /// Waits for the next timer that sends something, for a second at most.
    fn time_out(&mut self) -> Vec<String> {
        let end = self.nic.now + Duration::from_secs(1);
        while self.nic.pds.deadline() <= end {
            let sent = self.nic.wait(self.nic.pds.deadline() - self.nic.now);
            if !sent.is_empty() {
                return self.as_text(sent);
            }
        }
        Vec::new()
    }

    /// Every header of a PDC has its sender's id at byte 8.
    fn as_text(&mut self, packets: Vec<Packet>) -> Vec<String> {
        let as_text = |packet: Packet| {
            self.routes.push(packet.entropy.0);
            let mut text = hex::encode(packet.bytes);
            if &text[16..20] != "0000" {
                self.id = Some(text[16..20].into());
                text.replace_range(16..20, "OURS");
            }
            text
        };
        packets.into_iter().map(as_text).collect()
    }
}

/// In a pattern, `.` is any digit and a last `+` is any rest.
#[track_caller]
fn expect(sent: Vec<String>, patterns: &[&str]) {
    let fits = |(text, pattern): (&String, &&str)| {
        let pattern = pattern.replace(' ', "");
        let (start, is_open) = (pattern.trim_end_matches('+'), pattern.ends_with('+'));
        let mut digits = text.chars().zip(start.chars());
        (text.len() == start.len() || (is_open && text.len() > start.len()))
            && digits.all(|(digit, wanted)| digit == wanted || wanted == '.')
    };
    assert!(
        sent.len() == patterns.len() && sent.iter().zip(patterns).all(fits),
        "it sent {sent:#?}\nand not {patterns:#?}"
    );
}
