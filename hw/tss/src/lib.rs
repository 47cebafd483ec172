//! UET's transport security sublayer (TSS), in cluster mode with AES-256-GCM.
//!
//! One secure domain is one job, and its SDI is the job ID. Keys descend from each other:
//!
//! ```text
//! site key ── job ID ──► job key ── sender id, epoch, rekey ──► sender key and nonce mask
//! ```
//!
//! A [`Keyring`] holds site and job keys, and [`file`] stores one. A [`Sealer`] protects a NIC's
//! packets, and an [`Opener`] checks those of its peers.
#![forbid(unsafe_code)]

pub mod file;
mod key;
mod keyring;
mod opener;
mod sealer;
mod sender_key;

pub use key::Key;
pub use keyring::{Generation, KeySet, Keyring, MAX_KEY_SETS, Scope, SharedKeyring};
pub use opener::{Opened, Opener};
pub use sealer::Sealer;
pub use sender_key::{OVERHEAD, PEEK_SIZE, SenderKey, rekey_of};
