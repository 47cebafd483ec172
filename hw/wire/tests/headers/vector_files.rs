//! Frames made by XDP2, with their field values in JSON. They are not part of this repository:
//! `UET_VECTORS` names their directory. The tests of `uetctl decode` use this file too.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use serde_json::Value;

/// None, after a notice, if the vectors are not there.
pub fn read(file: &str) -> Option<Vec<u8>> {
    let Some(directory) = directory() else {
        // The test harness would hide `eprintln!`.
        let notice = format!("SKIPPED: {file}: set UET_VECTORS to the header vectors' directory\n");
        io::stderr().write_all(notice.as_bytes()).unwrap();
        return None;
    };
    let path = directory.join(file);
    Some(fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display())))
}

/// A directory that was asked for must exist; the default need not.
fn directory() -> Option<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    match env::var_os("UET_VECTORS") {
        Some(directory) => Some(root.join(directory)),
        None => Some(root.join("../shared/vectors")).filter(|default| default.is_dir()),
    }
}

/// Each field of a frame, named as in `pds.psn`.
pub fn fields_of(frame: &Value) -> impl Iterator<Item = (String, u128)> {
    (frame.as_object().unwrap().iter()).flat_map(|(section, values)| {
        let values = values.as_object().into_iter().flatten();
        values.map(move |(name, value)| (format!("{section}.{name}"), number(value)))
    })
}

/// Wide values are hexadecimal strings.
pub fn number(value: &Value) -> u128 {
    match value.as_str() {
        Some(text) => u128::from_str_radix(text.trim_start_matches("0x"), 16).unwrap(),
        None => value.as_i64().unwrap() as u128,
    }
}
