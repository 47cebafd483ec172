//! Each result is printed either for people or as one line of JSON.

use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

/// Standard output failed.
#[derive(Debug)]
pub struct Unwritable(pub io::Error);

impl fmt::Display for Unwritable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot write the output: {}", self.0)
    }
}

impl std::error::Error for Unwritable {}

impl Output {
    pub fn print(self, record: &Value, text: impl FnOnce() -> String) -> Result<(), Unwritable> {
        line(&if self.json {
            record.to_string()
        } else {
            text()
        })
    }
}

/// Prints text with one newline at its end.
pub fn line(text: &str) -> Result<(), Unwritable> {
    writeln!(io::stdout(), "{}", text.trim_end()).map_err(Unwritable)
}

/// A value with no quotes or brackets.
pub fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// A short time, for people.
pub fn span(span: Duration) -> String {
    match span.as_secs_f64() * 1e6 {
        micros @ ..1000.0 => format!("{micros:.1} us"),
        micros => format!("{:.1} ms", micros / 1000.0),
    }
}

/// Parses an argument that is a time.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.001..=86400.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("give seconds, from 0.001 to 86400")
}
