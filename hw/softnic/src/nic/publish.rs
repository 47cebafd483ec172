//! What the NIC tells its drivers: completions, counters, pause bits and statistics.

use std::time::Duration;

use uet_pds::Instant;
use uet_regmap::statistics::Statistics;

use super::Nic;
use crate::net::Network;

/// Summing the windows visits every PDC, so it is done this seldom.
const WINDOW_INTERVAL: Duration = Duration::from_millis(100);

impl Nic {
    /// Writes completions, counters and pause bits to host memory. Returns whether an
    /// application has news.
    #[inline(always)]
    pub(super) fn publish(&mut self, now: Instant) -> bool {
        self.ses.has_events() && self.publish_events(now)
    }

    fn publish_events(&mut self, now: Instant) -> bool {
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
                match ring.write(backlog, &context.doorbells, hosts.of_function(function)) {
                    Ok(written) => news |= written > 0,
                    Err(status) => (context.fault, faulty) = (Some(status), true),
                }
            }
        });
        if ses.has_counters_or_pauses() {
            news |= self.publish_counters_and_pauses();
        }
        if faulty {
            self.stop_faulty(now);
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
                mirror.write(values, &context.doorbells, hosts.of_function(function));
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

    pub fn statistics(&self) -> Statistics {
        let Network {
            sent,
            received,
            unsent,
            ..
        } = &self.network;
        let transport = self.ses.statistics();
        Statistics {
            tx_packets: sent.packets,
            tx_bytes: sent.bytes,
            tx_batches: sent.batches,
            rx_packets: received.packets,
            rx_bytes: received.bytes,
            rx_batches: received.batches,
            drop_tx: *unsent,
            window_bytes: self.windows.0,
            drop_crc: self.screen.drop_crc,
            drop_malformed: transport.drop_malformed + self.ingress.malformed,
            ..transport
        }
    }

    pub(super) fn mirror_statistics(&mut self, now: Instant) {
        if now >= self.windows.1 {
            self.windows = (
                self.ses.pds().windows().map(u64::from).sum(),
                now + WINDOW_INTERVAL,
            );
        }
        let (statistics, link_up) = (self.statistics(), self.network.is_link_up(now));
        for (_, function) in &self.functions {
            function.registers.set_link(link_up);
            function.registers.set_statistics(&statistics);
            function
                .registers
                .set_capabilities(&function.config, &self.network);
        }
    }
}
