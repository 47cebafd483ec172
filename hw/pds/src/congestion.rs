//! How many bytes a PDC may have in flight: additive increase, multiplicative decrease.

use crate::sender::Serial;

const INITIAL_WINDOW: u32 = 256 * 1024;
const MIN_WINDOW: u32 = 32 * 1024;
/// Growth in each round trip after the first decrease.
const INCREASE: u64 = 64 * 1024;

#[derive(Debug)]
pub(crate) struct Congestion {
    window: u32,
    max_window: u32,
    /// Signals about packets up to this one have been acted on.
    decreased_at: Option<Serial>,
}

impl Congestion {
    pub fn new(max_window: u32) -> Self {
        Self {
            window: INITIAL_WINDOW.min(max_window),
            max_window,
            decreased_at: None,
        }
    }

    pub fn window(&self) -> u32 {
        self.window
    }

    pub fn on_arrival(&mut self, bytes: u32) {
        let growth = match self.decreased_at {
            None => bytes,
            Some(_) => (INCREASE * u64::from(bytes) / u64::from(self.window)) as u32,
        };
        self.window = self.window.saturating_add(growth).min(self.max_window);
    }

    /// The packet `serial` was lost or marked; `latest` is the last one sent.
    pub fn on_congestion(&mut self, serial: Serial, latest: Serial) {
        if self.decreased_at.is_none_or(|at| at < serial) {
            self.decreased_at = Some(latest);
            self.window = (self.window / 4 * 3).max(MIN_WINDOW).min(self.max_window);
        }
    }
}
