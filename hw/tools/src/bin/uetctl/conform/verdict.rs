//! How a case ends, and the comparisons that end it.

use std::fmt::{self, Debug, Display};

pub struct Mismatch {
    pub field: String,
    pub expected: String,
    pub actual: String,
}

/// Any end of a case but a pass.
pub enum Stop {
    Failed(Mismatch),
    Skipped(String),
    /// The sources disagree. The text says what the device does, and who does the same.
    Disputed(String),
}

/// Why the rest of a case is not played.
pub enum Halt {
    Case(Stop),
    /// The tester or the serving side failed, which says nothing of the rule.
    Run(anyhow::Error),
}

pub type Step<T = ()> = Result<T, Halt>;

impl<E: Into<anyhow::Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Run(error.into())
    }
}

impl Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(it) => {
                write!(
                    f,
                    "{}: expected {}, got {}",
                    it.field, it.expected, it.actual
                )
            }
            Self::Skipped(text) | Self::Disputed(text) => f.write_str(text),
        }
    }
}

pub fn mismatch(field: &str, expected: impl Display, actual: impl Display) -> Halt {
    Halt::Case(Stop::Failed(Mismatch {
        field: field.into(),
        expected: expected.to_string(),
        actual: actual.to_string(),
    }))
}

pub fn skipped(reason: impl Into<String>) -> Halt {
    Halt::Case(Stop::Skipped(reason.into()))
}

pub fn disputed(finding: impl Into<String>) -> Step {
    Err(Halt::Case(Stop::Disputed(finding.into())))
}

pub fn expect<T: PartialEq + Debug>(field: &str, expected: T, actual: T) -> Step {
    let holds = expected == actual;
    expect_that(field, format_args!("{expected:?}"), holds, actual)
}

pub fn expect_that(field: &str, expected: impl Display, holds: bool, actual: impl Debug) -> Step {
    match holds {
        true => Ok(()),
        false => Err(mismatch(field, expected, format_args!("{actual:?}"))),
    }
}

pub fn expect_bytes(what: &str, expected: &[u8], actual: &[u8]) -> Step {
    expect(&format!("length of {what}"), expected.len(), actual.len())?;
    let differs = |&at: &usize| expected[at] != actual[at];
    (0..expected.len()).find(differs).map_or(Ok(()), |at| {
        let [expected, actual] = [expected[at], actual[at]].map(|byte| format!("{byte:#04x}"));
        Err(mismatch(&format!("byte {at} of {what}"), expected, actual))
    })
}
