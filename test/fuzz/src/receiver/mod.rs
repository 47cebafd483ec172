//! Damaged, repeated and reordered packets between two NICs, under each protection, in virtual time.
//!
//! Random bytes would hardly ever find a PDC, so the input spoils packets that the NICs made. Then
//! the two are cut apart. Each must end every transfer once, have kept within its region and its
//! posted buffers, serve a third NIC, and in the end hold nothing.

mod application;
mod spoil;

use std::time::Duration;

use application::Application;
use uet_link::{Instant, Obstacle};
use uet_regmap::admin::EndpointFlags;
use uet_sim::host::{FEATURES, Setup};
use uet_sim::memory::SharedMemory;
use uet_sim::packet::Packet;
use uet_softnic::ProgressReason::{Idle, Poll, Serve, Transmit};
use uet_softnic::{CongestionControl, ProtectionMode};

use crate::input::Input;
use crate::keys;

const BYSTANDER: usize = 2;
/// Packets on the wire. The oldest give way.
const MAX_IN_FLIGHT: usize = 64;
/// Enough for a deferred send to be asked about, for that to time out, and for a PDC to close.
const TIME_LIMIT: Duration = Duration::from_secs(30);

struct Session<'a> {
    input: Input<'a>,
    now: Instant,
    protection: ProtectionMode,
    applications: [Application; 3],
    wire: Vec<Packet>,
}

fn draw_setup(input: &mut Input) -> Setup {
    let mut setup = Setup {
        protection: input.pick(&[
            ProtectionMode::None,
            ProtectionMode::Crc,
            ProtectionMode::Tss,
        ]),
        payload_sizes: (0..3).map(|_| input.pick(&[1024, 4096])).collect(),
        features: (0..3).map(|_| input.pick(&FEATURES)).collect(),
        ..Setup::new(0)
    };
    if setup.has_tss() {
        setup.keys = keys::site();
    }
    setup.limits.unexpected_bytes = 20_000;
    // With the smaller, the two longest sends of an ordered endpoint use rendezvous.
    setup.limits.eager_size = input.pick(&[2000, 32_768]);
    let config = &mut setup.transport;
    config.congestion = input.pick(&CongestionControl::ALL);
    config.timeout = Duration::from_secs(2);
    config.idle_close = Duration::from_millis(input.pick(&[1000, 1]));
    config.max_held = input.pick(&[config.max_held, 3000]);
    if input.one_in(4) {
        config.start_psns = u32::MAX - 20..=u32::MAX;
    }
    setup
}

impl<'a> Session<'a> {
    fn new(mut input: Input<'a>) -> Self {
        let (setup, memory) = (draw_setup(&mut input), SharedMemory::default());
        let orders = [
            EndpointFlags::empty(),
            EndpointFlags::ORDER_SENDS,
            EndpointFlags::ORDER_ALL,
        ];
        let applications = [0, 1, BYSTANDER]
            .map(|index| Application::new(index, &setup, input.pick(&orders), &memory));
        Self {
            input,
            now: Instant::default(),
            protection: setup.protection,
            applications,
            wire: Vec::new(),
        }
    }

    fn step(&mut self) {
        let (input, now) = (&mut self.input, self.now);
        let index = input.below(2);
        let application = &mut self.applications[index];
        match input.below(32) {
            0..6 => {
                application.post_transfer(input, 1 - index);
                application.poll(now, Transmit, &mut self.wire);
            }
            6..9 => application.post_receive(input, 1 - index),
            9 => application.replace_regions(),
            10..12 => {
                let micros = input.pick(&[10, 400, 11_000, 300_000]);
                self.now = now + Duration::from_micros(micros);
            }
            12..16 => self.deliver_all(),
            _ if self.wire.is_empty() => {}
            16 => {
                let packet = self.wire[input.below(self.wire.len())].clone();
                let obstacle = input.pick(&[Obstacle::TooBig, Obstacle::PortClosed]);
                self.applications[packet.from].host.bounce(packet, obstacle);
            }
            choice => {
                let position = input.below(self.wire.len());
                let mut packet = match choice % 2 {
                    0 => self.wire[position].clone(),
                    _ => self.wire.remove(position),
                };
                let has_crc = self.protection == ProtectionMode::Crc;
                if has_crc {
                    let mut resealed = packet.clone();
                    spoil::reseal(&mut resealed);
                    assert!(resealed.bytes == packet.bytes, "wrong CRC on {packet:?}");
                }
                if choice >= 20 && self.protection == ProtectionMode::Tss && !input.one_in(4) {
                    spoil::with_key(input, &mut packet, &self.wire);
                } else if choice >= 20 {
                    spoil::packet(input, &mut packet, &self.wire);
                    // Now and then a NIC gets a packet that is not protected as it expects.
                    if has_crc != input.one_in(8) {
                        spoil::reseal(&mut packet);
                    }
                }
                self.applications[packet.to].host.deliver(packet);
            }
        }
        let reason = self.input.pick(&[Serve, Poll]);
        for application in &mut self.applications[..BYSTANDER] {
            application.poll(self.now, reason, &mut self.wire);
        }
        self.wire
            .drain(..self.wire.len().saturating_sub(MAX_IN_FLIGHT));
    }

    fn deliver_all(&mut self) {
        for packet in self.wire.drain(..) {
            self.applications[packet.to].host.deliver(packet);
        }
    }

    /// Runs until no timer is left. Only the bystander's packets, and those to it, get through.
    fn come_to_rest(&mut self) {
        let limit = self.now + TIME_LIMIT;
        loop {
            for application in &mut self.applications {
                application.poll(self.now, Idle, &mut self.wire);
            }
            self.wire
                .retain(|p| p.from == BYSTANDER || p.to == BYSTANDER);
            self.deliver_all();
            let hosts = || self.applications.iter().map(|a| &a.host);
            let busy = hosts().any(|host| host.queued() > 0 || host.nic.ses().has_output());
            let deadlines = hosts().map(|host| host.nic.deadline());
            self.now = match deadlines.fold(limit, Instant::min) {
                _ if busy => self.now + Duration::from_micros(10),
                next if next < limit => next.max(self.now),
                _ => return self.now = limit,
            };
            assert!(self.now < limit, "the packets never end");
        }
    }
}

pub fn run(bytes: &[u8]) {
    let mut session = Session::new(Input(bytes));
    while !session.input.is_empty() {
        session.step();
    }
    session.come_to_rest();
    for index in 0..BYSTANDER {
        session.applications[index].assert_unharmed();
        session.applications[BYSTANDER].fill_region(index);
    }
    session.come_to_rest();
    for application in &mut session.applications {
        application.assert_unharmed();
        if application.host.index != BYSTANDER {
            application.assert_region_filled();
        }
        application.host.set_time(session.now);
        application.host.destroy_context();
    }
    session.come_to_rest();
    for Application { host, .. } in &mut session.applications {
        // Closing would sweep away what the transport has leaked.
        assert!(host.nic.ses().holds_nothing(), "host {} leaks", host.index);
        host.start_closing();
        host.flush(session.now);
        assert!(host.nic.holds_nothing(), "host {} stays open", host.index);
    }
}
