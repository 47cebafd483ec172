//! Damaged, repeated and reordered packets between two NICs, in virtual time.
//!
//! Random bytes would hardly ever find a PDC, so the input spoils packets that the NICs made. Then
//! the two are cut apart. Each must end every transfer once, have kept within its region and its
//! posted buffers, serve a third NIC, and in the end hold nothing.

mod host;
mod spoil;

use std::time::Duration;

use host::Host;
use uet_pds::{AckPolicy, Cause, Config, Instant};
use uet_regmap::admin::EndpointFlags;
use uet_sim::memory::Memory;
use uet_sim::nic::{Packet, path_to};

use crate::input::Input;

const BYSTANDER: usize = 2;
/// Packets on the wire. The oldest give way.
const MAX_IN_FLIGHT: usize = 64;
/// Enough for a deferred send to be asked about, for that to time out, and for a PDC to close.
const PATIENCE: Duration = Duration::from_secs(30);

struct Session<'a> {
    input: Input<'a>,
    now: Instant,
    memory: Memory,
    hosts: [Host; 3],
    wire: Vec<Packet>,
}

fn draw_config(input: &mut Input) -> Config {
    let mut config = Config::new(0);
    config.timeout = Duration::from_secs(2);
    config.idle_close = Duration::from_millis(input.pick(&[1000, 1]));
    config.max_held = input.pick(&[config.max_held, 3000]);
    if input.one_in(4) {
        config.start_psns = u32::MAX - 20..=u32::MAX;
    }
    config
}

impl<'a> Session<'a> {
    fn new(mut input: Input<'a>) -> Self {
        let config = draw_config(&mut input);
        let mut memory = Memory::new((0..3).map(|_| input.pick(&[1024, 4096])).collect());
        let orders = [
            EndpointFlags::empty(),
            EndpointFlags::ORDER_SENDS,
            EndpointFlags::ORDER_ALL,
        ];
        let hosts = [0, 1, BYSTANDER].map(|host| {
            let seed = host as u64;
            let config = Config {
                seed,
                ..config.clone()
            };
            Host::new(host, config, input.pick(&orders), &mut memory)
        });
        Self {
            input,
            now: Instant::default(),
            memory,
            hosts,
            wire: Vec::new(),
        }
    }

    fn step(&mut self) {
        let (input, now, memory) = (&mut self.input, self.now, &mut self.memory);
        let host = input.below(2);
        match input.below(32) {
            0..6 => self.hosts[host].post_transfer(input, now, memory, 1 - host),
            6..9 => self.hosts[host].post_receive(input, now, memory, 1 - host),
            9 => self.hosts[host].replace_regions(),
            10..12 => {
                let micros = input.pick(&[10, 400, 11_000, 300_000]);
                self.now = now + Duration::from_micros(micros);
            }
            12..16 => self.deliver_all(),
            _ if self.wire.is_empty() => {}
            16 => {
                let packet = &self.wire[input.below(self.wire.len())];
                let (path, cause) = (
                    path_to(packet.to),
                    input.pick(&[Cause::PathMtu, Cause::PortClosed]),
                );
                let ses = &mut self.hosts[packet.from].nic.ses;
                ses.on_undeliverable(now, memory, &path, &packet.bytes, cause);
            }
            choice => {
                let position = input.below(self.wire.len());
                let mut packet = match choice % 2 {
                    0 => self.wire[position].clone(),
                    _ => self.wire.remove(position),
                };
                if choice >= 20 {
                    spoil::packet(input, &mut packet, &self.wire);
                }
                self.hosts[packet.to].nic.receive(now, memory, &[packet]);
            }
        }
        let acks = self.input.pick(&[AckPolicy::Send, AckPolicy::Hold]);
        for host in &mut self.hosts[..BYSTANDER] {
            host.poll(self.now, &mut self.memory, acks, &mut self.wire);
        }
        self.wire
            .drain(..self.wire.len().saturating_sub(MAX_IN_FLIGHT));
    }

    fn deliver_all(&mut self) {
        for packets in std::mem::take(&mut self.wire).chunk_by(|a, b| a.to == b.to) {
            let nic = &mut self.hosts[packets[0].to].nic;
            nic.receive(self.now, &mut self.memory, packets);
        }
    }

    /// Runs until no timer is left. Only the bystander's packets, and those to it, get through.
    fn come_to_rest(&mut self) {
        let limit = self.now + PATIENCE;
        loop {
            for host in &mut self.hosts {
                host.poll(self.now, &mut self.memory, AckPolicy::Flush, &mut self.wire);
            }
            self.wire
                .retain(|p| p.from == BYSTANDER || p.to == BYSTANDER);
            let busy = !self.wire.is_empty() || self.hosts.iter().any(|h| h.nic.ses.has_output());
            self.deliver_all();
            let deadlines = self.hosts.iter().map(|host| host.nic.ses.deadline());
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
    for host in 0..BYSTANDER {
        let Session {
            now, memory, hosts, ..
        } = &mut session;
        hosts[host].assert_unharmed(memory);
        hosts[BYSTANDER].fill_region(*now, memory, host);
    }
    session.come_to_rest();
    for host in &mut session.hosts {
        host.assert_unharmed(&session.memory);
        if host.nic.host != BYSTANDER {
            host.assert_region_filled(&session.memory);
        }
        let nic = &mut host.nic;
        (nic.ses).destroy_context(session.now, &mut session.memory, nic.context);
    }
    session.come_to_rest();
    for host in &session.hosts {
        assert!(host.nic.ses.holds_nothing(), "host {} leaks", host.nic.host);
    }
}
