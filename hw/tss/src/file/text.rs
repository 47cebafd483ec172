//! The text of a key file. Each line holds the keys of the site or of one job:
//!
//! ```text
//! uet-key-1 site 0:KEY CHECK
//! uet-key-1 job=1001 4:KEY 5:KEY CHECK
//! ```
//!
//! A key is its generation and 64 hexadecimal digits. The first is the current one. CHECK is the
//! CRC-32C of what precedes it on the line, as written here. Case, blanks, line ends and comments
//! after `#` do not matter.

use std::fmt::{self, Write};

use crc_fast::{CrcAlgorithm, checksum};
use uet_regmap::ids::JobId;
use zeroize::Zeroizing;

use crate::{Generation, Key, KeySet, Keyring, MAX_KEY_SETS, Scope};

const MAGIC: &str = "uet-key-";
const VERSION: u32 = 1;
/// No line is longer. Text that grew would leave a copy behind.
const LINE_BYTES: usize = 192;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Why some bytes are no key file. Lines count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    NotUtf8,
    NoKey,
    Foreign { line: usize },
    Version { line: usize, version: u32 },
    Damaged { line: usize },
    Repeated { line: usize, scope: Scope },
    TooMany,
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const REMEDY: &str = "copy the file again, or make another with `uetctl key new`";
        match self {
            Self::NotUtf8 => write!(out, "it is not UTF-8 text; save it as that, {REMEDY}"),
            Self::NoKey => write!(out, "it holds no key; {REMEDY}"),
            Self::Foreign { line } => write!(out, "line {line} is not a UET key; {REMEDY}"),
            Self::Version { line, version } => write!(
                out,
                "line {line} has format {version}, and this release reads format {VERSION}; use the release that wrote it"
            ),
            Self::Damaged { line } => write!(out, "line {line} is damaged; {REMEDY}"),
            Self::Repeated { line, scope } => write!(
                out,
                "line {line} is a second, different key for '{scope}'; keep the one that the peers have"
            ),
            Self::TooMany => write!(
                out,
                "it holds over {MAX_KEY_SETS} keys; use a site key instead"
            ),
        }
    }
}

impl std::error::Error for Error {}

pub fn format(keyring: &Keyring) -> Zeroizing<String> {
    let mut text = Zeroizing::new(String::with_capacity(keyring.iter().count() * LINE_BYTES));
    for (scope, keys) in keyring.iter() {
        let line = unchecked_line(scope, keys);
        // Writing to a string cannot fail.
        let _ = writeln!(text, "{} {:08x}", *line, check_of(&line));
    }
    text
}

fn unchecked_line(scope: Scope, keys: &KeySet) -> Zeroizing<String> {
    let mut line = Zeroizing::new(String::with_capacity(LINE_BYTES));
    let _ = write!(line, "{MAGIC}{VERSION} {scope}");
    for Generation { number, key } in keys.generations() {
        let digits = Zeroizing::new(hex::encode(key.bytes()));
        let _ = write!(line, " {number}:{}", *digits);
    }
    line
}

fn check_of(line: &str) -> u32 {
    checksum(CrcAlgorithm::Crc32Iscsi, line.as_bytes()) as u32
}

pub fn parse(bytes: &[u8]) -> Result<Keyring, Error> {
    let text = str::from_utf8(bytes).or(Err(Error::NotUtf8))?;
    let (text, mut keyring) = (
        Zeroizing::new(text.to_ascii_lowercase()),
        Keyring::default(),
    );
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (content, line) in lines.zip(1..) {
        let content = content.split('#').next().unwrap_or_default();
        let mut words = content
            .trim_start_matches(BYTE_ORDER_MARK)
            .split_whitespace();
        let Some(first) = words.next() else {
            continue;
        };
        match first.strip_prefix(MAGIC).and_then(|it| it.parse().ok()) {
            Some(VERSION) => {}
            Some(version) => return Err(Error::Version { line, version }),
            None => return Err(Error::Foreign { line }),
        }
        let (scope, keys) = parse_words(words).ok_or(Error::Damaged { line })?;
        if keyring.get(scope).is_some_and(|known| *known != keys) {
            return Err(Error::Repeated { line, scope });
        } else if !keyring.set(scope, keys) {
            return Err(Error::TooMany);
        }
    }
    (!keyring.is_empty()).then_some(keyring).ok_or(Error::NoKey)
}

fn parse_words<'a>(mut words: impl DoubleEndedIterator<Item = &'a str>) -> Option<(Scope, KeySet)> {
    let scope = match words.next()? {
        "site" => Scope::Site,
        job => Scope::Job(JobId::parse(job.strip_prefix("job=")?)?),
    };
    let check = u32::from_str_radix(words.next_back()?, 16).ok()?;
    let keys = KeySet {
        current: parse_generation(words.next()?)?,
        other: words
            .next()
            .map_or(Some(None), |word| parse_generation(word).map(Some))?,
    };
    let is_distinct = (keys.other.iter()).all(|other| other.an() != keys.current.an());
    let is_whole = words.next().is_none() && check == check_of(&unchecked_line(scope, &keys));
    (is_whole && is_distinct).then_some((scope, keys))
}

fn parse_generation(word: &str) -> Option<Generation> {
    let ((number, digits), mut bytes) = (word.split_once(':')?, Zeroizing::new([0; Key::SIZE]));
    hex::decode_to_slice(digits, &mut *bytes).ok()?;
    Some(Generation {
        number: number.parse().ok()?,
        key: Key::new(&bytes),
    })
}
