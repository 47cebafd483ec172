//! Settings on the command's own line, which outrank the environment.

use std::ffi::OsString;

use super::settings::REQUIRED;

/// Only warns, since the words may be meant, or may be the application's own.
pub fn report(command: &[OsString]) {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy()).collect();
    let words: Vec<_> = words.iter().map(AsRef::as_ref).collect();
    for (name, value) in (0..words.len()).filter_map(|at| assignment(&words[at..])) {
        if let Some(setting) = REQUIRED.iter().find(|setting| setting.name == name)
            && value != setting.value
            && !setting.harmless.contains(&value)
        {
            eprintln!(
                "uetctl: warning: the command sets {name} to {value:?} in place of {:?}, so the \
                 job may bypass uet",
                setting.value
            );
        }
    }
}

/// The variable and value that `words` start with, as Open MPI, Hydra or `env` would read them.
fn assignment<'a>(words: &[&'a str]) -> Option<(String, &'a str)> {
    match (words.first()?.trim_start_matches('-'), &words[1..]) {
        ("mca" | "gmca" | "omca" | "gomca", [name, value, ..]) => {
            Some((format!("OMPI_MCA_{name}"), value))
        }
        ("env" | "genv", [name, value, ..]) => Some(((*name).into(), value)),
        (word, _) => (word.split_once('=')).map(|(name, value)| (name.into(), value)),
    }
}
