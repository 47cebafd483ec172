//! What the test device and the trimming switch share.

pub mod tun;

/// As the suites set them in `FI_UET_DSCP`.
pub const TRIMMED: u8 = 9;
pub const LAST_HOP: u8 = 10;
