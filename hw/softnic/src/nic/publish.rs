//! What the NIC tells its drivers: completions, counters, pause bits and statistics.

use std::time::Duration;

use uet_link::Instant;
use uet_regmap::statistics::Statistics;

use super::Nic;

/// Summing the windows visits every PDC, so it is done this seldom.
const WINDOW_INTERVAL: Duration = Duration::from_millis(100);

/// The sums of the congestion windows and of the rails, as last taken.
#[derive(Default)]
pub(super) struct WindowSample {
    bytes: u64,
    rails_up: u64,
    expires: Instant,
}

impl Nic {
    /// Writes completions, counters and pause bits to host memory. Returns whether an
    /// application has news.
    #[inline]
    pub(super) fn publish(&mut self) -> bool {
        self.ses.has_events() && self.publish_events()
    }

    #[cold]
    pub(super) fn report_incidents(&mut self) {
        for incident in self.ses.drain_incidents() {
            self.peers.on_incident(self.now, &incident);
            if let Some(warnings) = &mut self.warnings {
                warnings.write(&incident);
            }
        }
    }

    fn publish_events(&mut self) -> bool {
        // First, since the application may not survive the completion.
        if self.ses.has_incidents() {
            self.report_incidents();
        }
        let Self {
            ses,
            hosts,
            functions,
            ..
        } = self;
        let (mut news, mut faulty) = (false, false);
        ses.drain_completions(|key, id, backlog| {
            if let Some((function, context)) = hosts.owner(key)
                && let Some(context) = functions[function.0].context_mut(context)
                && let Some(ring) = context.cqs.get_mut(&id)
            {
                match ring.write(backlog, hosts.of_function(function)) {
                    Ok(written) => news |= written > 0,
                    Err(status) => (context.fault, faulty) = (Some(status), true),
                }
            }
        });
        if ses.has_counters_or_pauses() {
            news |= self.publish_counters_and_pauses();
        }
        if faulty {
            self.stop_faulty();
        }
        news
    }

    #[inline(never)]
    fn publish_counters_and_pauses(&mut self) -> bool {
        let (ses, hosts, functions) = (&mut self.ses, &self.hosts, &mut self.functions);
        let mut news = false;
        ses.drain_counters(|key, id, values| {
            if let Some((function, context)) = hosts.owner(key)
                && let Some(context) = functions[function.0].context_mut(context)
                && let Some(mirror) = context.counters.get_mut(&id)
            {
                mirror.write(values, hosts.of_function(function));
                news = true;
            }
        });
        ses.drain_pauses(|key, change| {
            if let Some((function, context)) = hosts.owner(key)
                && let Some(av) = functions[function.0]
                    .context_mut(context)
                    .and_then(|c| c.av_of(change.endpoint))
            {
                av.set_pause(change);
            }
        });
        news
    }

    /// All that the link has sent and received.
    pub fn link_bytes(&self) -> u64 {
        let counters = self.link.counters();
        counters.tx_bytes + counters.rx_bytes
    }

    pub fn statistics(&self) -> Statistics {
        let (link, transport) = (self.link.counters(), self.ses.statistics());
        Statistics {
            tx_packets: link.tx_packets,
            tx_bytes: link.tx_bytes,
            tx_batches: link.tx_bursts,
            rx_packets: link.rx_packets,
            rx_bytes: link.rx_bytes,
            rx_batches: link.rx_bursts,
            udp_tx_bytes: link.tx_bytes - link.shm_tx_bytes,
            udp_rx_bytes: link.rx_bytes - link.shm_rx_bytes,
            shm_tx_bytes: link.shm_tx_bytes,
            shm_rx_bytes: link.shm_rx_bytes,
            shm_channels: link.shm_channels,
            rail_tx_bytes: self.rails.tx_bytes,
            rails_up: self.windows.rails_up,
            drop_tx: link.tx_dropped + self.tx.dropped,
            window_bytes: self.windows.bytes,
            drop_crc: self.rx.drop_crc,
            drop_auth: self.rx.drop_auth,
            drop_malformed: transport.drop_malformed + self.rx.drop_malformed,
            ..transport
        }
    }

    /// Refreshes the registers that follow the NIC's state, and the table of peers.
    pub(super) fn mirror_registers(&mut self) {
        self.refresh_peers();
        if self.now >= self.windows.expires {
            self.windows = WindowSample {
                bytes: self.ses.pds().windows().map(u64::from).sum(),
                rails_up: self.rails.rails_up() as u64,
                expires: self.now + WINDOW_INTERVAL,
            };
        }
        let (statistics, link) = (self.statistics(), self.link.properties());
        let has_carrier = self.link.has_carrier();
        for (_, function) in &self.functions {
            function.registers.set_link(has_carrier);
            function.registers.set_statistics(&statistics);
            (function.registers).set_capabilities(
                &function.config,
                &link,
                self.hosts.wire.protection,
            );
        }
    }
}
