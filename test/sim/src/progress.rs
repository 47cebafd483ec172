//! A status line for runs that take a while.

use std::fmt::Arguments;
use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

/// Rewrites one line of a terminal, or adds a line to a log now and then.
pub struct Progress {
    shown_at: Instant,
    terminal: bool,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            shown_at: Instant::now(),
            terminal: stderr().is_terminal(),
        }
    }
}

impl Progress {
    pub fn show(&mut self, status: Arguments<'_>) {
        let (pause, end) = if self.terminal {
            (100, "\x1b[K\r")
        } else {
            (10_000, "\n")
        };
        if self.shown_at.elapsed() >= Duration::from_millis(pause) {
            self.shown_at = Instant::now();
            eprint!("{status}{end}");
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.terminal {
            eprint!("\x1b[K");
        }
    }
}
