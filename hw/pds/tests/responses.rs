//! Two sublayers joined in memory, with no loss, where some requests get a stored response.

use std::net::SocketAddr;
use std::time::Duration;

use uet_pds::*;
use uet_wire::pds::{Header, NextHeader};
use uet_wire::ses::{Response, ResponseOpcode, ResponseStart, ReturnCode};
use zerocopy::IntoBytes;

const REQUESTS: u32 = 3000;
const PATH: Path = Path::new(
    PortId(0),
    SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 4793),
);

#[derive(Default)]
struct Wire(Vec<Vec<u8>>);

impl PacketSink for Wire {
    fn send(&mut self, _: &Path, _: Entropy, parts: &[&[u8]]) {
        self.0.push(parts.concat());
    }
}

/// Requests have one byte, which says whether they get a stored response.
#[derive(Default)]
struct Layer {
    fetch_every: u32,
    responses: u32,
    acknowledged: u32,
    delivered: u32,
    /// The next burst suspends its PDC.
    suspends: bool,
    /// What it says of a silent peer, and how often it has been asked.
    peer_is_stopped: bool,
    stop_checks: u32,
}

impl PacketSource<Wire> for Layer {
    fn is_abandoned(&self, _: Handle) -> bool {
        false
    }

    fn fill(&mut self, burst: &OutgoingPackets<'_, impl DeliveryHeader>, wire: &mut Wire) {
        let (header, chunk) = burst.packet(0);
        let mut packet = header.as_bytes().to_vec();
        packet.push(chunk.handle.0.is_multiple_of(self.fetch_every).into());
        wire.0.push(packet);
    }
}

impl Upper for Layer {
    fn deliver<'a>(
        &mut self,
        _: Delivery<'_>,
        burst: &mut IncomingPackets<'a, '_, impl Iterator<Item = &'a [u8]> + Clone>,
    ) {
        let response = |opcode| Response {
            start: ResponseStart::new(opcode, ReturnCode::OK),
            ..Response::default()
        };
        let header = response(ResponseOpcode::RESPONSE);
        let stored = GuaranteedResponse::new(NextHeader::RESPONSE, header.as_bytes(), &[0; 8]);
        burst.judge_each(|body, _| {
            self.delivered += 1;
            match body {
                [0] => Verdict::Default(Some(response(ResponseOpcode::DEFAULT))),
                _ => Verdict::Guaranteed(stored),
            }
        });
        if std::mem::take(&mut self.suspends) {
            burst.suspend();
        }
    }

    fn response(&mut self, _: Chunk, _: NextHeader, _: &[u8]) {
        self.responses += 1;
    }

    fn acknowledged(&mut self, _: Chunk) {
        self.acknowledged += 1;
    }

    fn failed(&mut self, _: Handle, _: RetrySafety) {
        panic!("nothing is lost");
    }

    fn expects(&self, _: PdcHandle) -> bool {
        false
    }

    fn is_stopped(&mut self, _: &Path) -> bool {
        self.stop_checks += 1;
        self.peer_is_stopped
    }

    fn closed(&mut self, _: PdcHandle, _: Option<Cause>) {}
}

/// Carries all that `from` has to send, and returns the size of each packet.
fn carry(now: Instant, from: &mut Pds, to: &mut Pds, layer: &mut Layer) -> Vec<usize> {
    let mut wire = Wire::default();
    from.transmit(now, usize::MAX, AckPolicy::Flush, layer, &mut wire);
    let arrival = Arrival::new(PATH.local, PATH.remote);
    let mut packets = wire.0.iter().map(Vec::as_slice);
    while let Some(packet) = packets.next() {
        let (header, body) = Header::parse(packet).unwrap();
        to.receive(now, &arrival, header, body, &mut packets, layer);
    }
    wire.0.iter().map(Vec::len).collect()
}

/// An initiator that has all its requests to send, its target, and its PDC.
fn pair(now: Instant, mode: Mode) -> ([Pds; 2], PdcHandle) {
    let [mut initiator, target] = [1, 2].map(|seed| Pds::new(Config::new(seed)));
    initiator.set_port_number(PATH.local, PATH.remote.port());
    let pdc = initiator.open(now, PATH, mode).unwrap();
    initiator.set_limits(pdc, uet_pds::PathLimits::lossy(1024));
    for number in 0..REQUESTS {
        let message = Message {
            handle: Handle(number),
            offset: 0,
            length: 0,
            next_header: NextHeader::STANDARD_REQUEST,
            header_size: 1,
            has_payload: true,
            awaited: true,
        };
        initiator.submit(now, pdc, message);
    }
    ([initiator, target], pdc)
}

fn exchange(mode: Mode, fetch_every: u32) {
    let mut layer = Layer {
        fetch_every,
        ..Layer::default()
    };
    let mut now = Instant(1);
    let ([mut initiator, mut target], _) = pair(now, mode);
    let (mut round_trips, mut size_changes) = (0, 0);
    while layer.acknowledged < REQUESTS {
        if !initiator.has_output() {
            now = initiator.deadline();
            initiator.on_timeout(now, &mut layer);
        }
        carry(now, &mut initiator, &mut target, &mut layer);
        let sizes = carry(now, &mut target, &mut initiator, &mut layer);
        size_changes += sizes.windows(2).filter(|pair| pair[0] != pair[1]).count();
        round_trips += 1;
    }
    let (sent, acks) = (initiator.counters(), target.counters().tx_acks);
    let case = format!(
        "{mode:?}, 1 in {fetch_every}: {round_trips} round trips, {acks} ACKs, \
         {size_changes} changes of size, {} probes, {} resends",
        sent.probes, sent.resends
    );
    println!("{case}");
    assert_eq!(layer.responses, REQUESTS.div_ceil(fetch_every), "{case}");
    assert_eq!((sent.probes, sent.resends), (0, 0), "{case}");
    assert!(acks <= u64::from(REQUESTS + REQUESTS / 32), "{case}");
    assert!(round_trips <= 8 + REQUESTS / fetch_every.max(32), "{case}");
    assert!(fetch_every > 32 || round_trips <= 8, "{case}");
    assert!(size_changes <= 4 * round_trips as usize, "{case}");
}

#[test]
fn stored_and_default_responses_mix_without_probes_or_resends() {
    for mode in [Mode::Rod, Mode::Rud] {
        for fetch_every in [2, 1, 3, 20, 32, 40, 500] {
            exchange(mode, fetch_every);
        }
    }
}

#[test]
fn a_suspended_pdc_acknowledges_nothing_and_outlasts_the_timeout() {
    for mode in [Mode::Rod, Mode::Rud] {
        let mut layer = Layer {
            fetch_every: 3,
            suspends: true,
            ..Layer::default()
        };
        let mut now = Instant(1);
        let ([mut initiator, mut target], _) = pair(now, mode);
        let end = now + 2 * target.config().timeout;
        while layer.acknowledged < REQUESTS {
            assert!(now < end + target.config().timeout, "{mode:?}");
            if !initiator.has_output() {
                now = initiator.deadline().max(now + Duration::from_millis(10));
                initiator.on_timeout(now, &mut layer);
                target.on_timeout(now, &mut layer);
            }
            if now < end {
                assert_eq!((layer.acknowledged, layer.responses), (0, 0), "{mode:?}");
            } else {
                (target.suspended().into_iter()).for_each(|pdc| target.resume(now, pdc));
            }
            carry(now, &mut initiator, &mut target, &mut layer);
            carry(now, &mut target, &mut initiator, &mut layer);
        }
        assert_eq!((layer.delivered, layer.responses), (REQUESTS, REQUESTS / 3));
    }
}

#[test]
fn a_suspended_initiator_is_not_forgotten() {
    for has_opened in [false, true] {
        let mut layer = Layer {
            fetch_every: 3,
            ..Layer::default()
        };
        let mut now = Instant(1);
        let ([mut initiator, mut target], pdc) = pair(now, Mode::Rod);
        if has_opened {
            carry(now, &mut initiator, &mut target, &mut layer);
            carry(now, &mut target, &mut initiator, &mut layer);
        }
        // Packets whose memory could not be read in time never leave.
        initiator.transmit(now, 1, AckPolicy::Flush, &mut layer, &mut Wire::default());
        initiator.suspend(pdc);
        let (end, delivered) = (now + 10 * target.config().timeout, layer.delivered);
        while layer.acknowledged < REQUESTS {
            assert!(now < end + target.config().timeout);
            if !initiator.has_output() {
                now = initiator.deadline();
                initiator.on_timeout(now, &mut layer);
                target.on_timeout(now, &mut layer);
            }
            if now < end {
                assert_eq!(layer.delivered, delivered);
            } else if !initiator.suspended().is_empty() {
                initiator.resume(now, pdc);
            }
            carry(now, &mut initiator, &mut target, &mut layer);
            carry(now, &mut target, &mut initiator, &mut layer);
        }
        assert_eq!(layer.delivered, REQUESTS);
    }
}

#[test]
fn an_idle_target_asks_after_its_peer_only_before_it_would_forget_it() {
    for peer_is_stopped in [false, true] {
        let mut layer = Layer {
            fetch_every: 3,
            peer_is_stopped,
            ..Layer::default()
        };
        let ([mut initiator, mut target], _) = pair(Instant(1), Mode::Rod);
        carry(Instant(1), &mut initiator, &mut target, &mut layer);
        while target.deadline() < Instant(1) + Duration::from_secs(600) {
            let now = target.deadline();
            target.on_timeout(now, &mut layer);
            target.transmit(now, 1, AckPolicy::Flush, &mut layer, &mut Wire::default());
        }
        assert_eq!(target.open_pdcs(), usize::from(peer_is_stopped));
        assert!(peer_is_stopped || (4..=8).contains(&layer.stop_checks));
    }
}
