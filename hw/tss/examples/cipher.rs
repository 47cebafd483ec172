//! The time that AES-256-GCM alone takes for a message, for the benchmark's `cipher` column.
//!
//! Usage: `cipher SECONDS SIZE...`. Each message is encrypted once, in pieces of a packet's payload.

use std::error::Error;
use std::hint::black_box;
use std::time::Instant;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};

const PAYLOAD: usize = 8192;

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let seconds: f64 = arguments
        .next()
        .ok_or("usage: cipher SECONDS SIZE...")?
        .parse()?;
    let key = LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &[0; 32]).map_err(|_| "no key")?);
    for size in arguments {
        let mut message = vec![0; size.parse()?];
        let (start, mut messages) = (Instant::now(), 0);
        while start.elapsed().as_secs_f64() < seconds {
            for piece in message.chunks_mut(PAYLOAD) {
                let nonce = Nonce::assume_unique_for_key([0; 12]);
                let tag = key.seal_in_place_separate_tag(nonce, Aad::empty(), piece);
                let _ = black_box(tag.map_err(|_| "cannot seal")?);
            }
            messages += 1;
        }
        println!(
            "size={size} messages={messages} seconds={}",
            start.elapsed().as_secs_f64()
        );
    }
    Ok(())
}
