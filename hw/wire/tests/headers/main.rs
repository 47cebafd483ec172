//! The headers against outside vectors, against literal bytes, and against noise.

mod fields;
mod noise;
mod pds_layout;
mod ses_layout;
mod vector_files;
mod vectors;

/// Bytes from hexadecimal, in which spaces set fields apart.
fn bytes(text: &str) -> Vec<u8> {
    hex::decode(text.replace(' ', "")).expect("hexadecimal")
}
