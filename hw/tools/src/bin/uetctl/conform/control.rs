//! The TCP connection by which the tester directs the serving side: one line of JSON each way.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::setup::{Endpoint, MEMORY_SIZE, Profile};

/// It covers the commands and all of [`super::setup`].
pub const VERSION: u32 = 1;
/// Room for [`Command::Changes`] when every other byte has changed.
const LONGEST_LINE: usize = 16 * MEMORY_SIZE;

#[derive(Serialize, Deserialize)]
pub enum Command {
    /// Gives a [`Description`].
    Describe {
        version: u32,
    },
    /// Makes the endpoints, regions and memory anew, and gives a [`Name`] for each endpoint.
    Reset {
        tester: SocketAddr,
        name: Name,
    },
    Receive(Range<usize>, Receive),
    Transmit(Range<usize>, Transmit),
    /// Closes every region.
    Revoke,
    /// Gives each [`Completion`] since the last time.
    Completions,
    /// Gives the runs of memory that differ from the initial bytes, each with its offset.
    Changes,
}

#[derive(Serialize, Deserialize)]
pub struct Description {
    pub address: SocketAddr,
    pub payload: usize,
    pub has_crc: bool,
    pub profiles: Vec<Profile>,
    pub job: u32,
    /// None if the device does not grant one.
    pub second_job: Option<u32>,
}

/// An endpoint, behind its fabric endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Name {
    pub pid: u16,
    pub index: u16,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Receive {
    pub endpoint: Endpoint,
    pub tag: Option<u64>,
    pub ignore: u64,
    /// It matches only the tester.
    pub is_directed: bool,
}

/// An operation toward the tester. An atomic is a SUM of unsigned bytes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Transmit {
    pub endpoint: Endpoint,
    /// A `TxOpcode`.
    pub opcode: u8,
    pub match_bits: u64,
    pub remote_address: u64,
    pub data: Option<u64>,
    pub match_complete: bool,
}

/// The register map's completion, as far as cases look at it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Completion {
    /// Where the operation's buffer starts, or 0 for a peer's write.
    pub cookie: usize,
    pub status: u16,
    pub return_code: u8,
    pub length: usize,
    pub tag: u64,
    pub data: Option<u64>,
}

pub struct Connection {
    stream: BufReader<TcpStream>,
    timeout: Duration,
}

impl Connection {
    pub fn new(stream: TcpStream, timeout: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_write_timeout(Some(timeout))?;
        let stream = BufReader::new(stream);
        Ok(Self { stream, timeout })
    }

    pub fn connect(addresses: &[SocketAddr], timeout: Duration) -> Result<Self> {
        let mut failure = anyhow!("the host has no address");
        for address in addresses {
            match TcpStream::connect_timeout(address, timeout) {
                Ok(stream) => return Ok(Self::new(stream, timeout)?),
                Err(cause) => {
                    failure = anyhow!(
                        "nothing answers at TCP {address} ({cause}); run \
                         `uetctl conform --serve {address}` beside the device"
                    )
                }
            }
        }
        Err(failure)
    }

    pub fn write(&mut self, value: &impl Serialize) -> Result<()> {
        let mut line = serde_json::to_vec(value)?;
        line.push(b'\n');
        Ok(self.stream.get_mut().write_all(&line)?)
    }

    /// None if the other side has hung up.
    pub fn read<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let (deadline, mut line) = (Instant::now() + self.timeout, Vec::new());
        while line.last() != Some(&b'\n') {
            let left = deadline.saturating_duration_since(Instant::now());
            ensure!(!left.is_zero(), "nothing came in {:?}", self.timeout);
            ensure!(line.len() < LONGEST_LINE, "a line is too long");
            self.stream.get_ref().set_read_timeout(Some(left))?;
            // Only what has come is taken, so that a trickle cannot outlast the deadline.
            let count = match self.stream.fill_buf() {
                Ok([]) => return Ok(None),
                Ok(bytes) => bytes.len() as u64,
                Err(cause) => match cause.kind() {
                    ErrorKind::WouldBlock | ErrorKind::Interrupted => 0,
                    _ => return Err(cause.into()),
                },
            };
            (self.stream.by_ref().take(count)).read_until(b'\n', &mut line)?;
        }
        let parsed = serde_json::from_slice(&line).map_err(|cause| printable(&cause.to_string()));
        parsed.map_err(|cause| anyhow!("the other side is no `uetctl conform`: {cause}"))
    }

    pub fn call<T: DeserializeOwned>(&mut self, command: &Command) -> Result<T> {
        let answer = self.write(command).and_then(|()| self.read());
        let answer: Option<Result<T, String>> = answer.context("the serving side is lost")?;
        match answer {
            Some(Ok(value)) => Ok(value),
            Some(Err(cause)) => bail!("the serving side failed: {}", printable(&cause)),
            None => bail!("the serving side has hung up"),
        }
    }
}

/// The other side's text must not steer a terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
