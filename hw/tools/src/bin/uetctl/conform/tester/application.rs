//! The device's application, which the serving side plays: its posts, completions and memory.

use std::net::SocketAddr;
use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use uet_regmap::status::Status;

use crate::conform::control::{Command, Completion, Connection, Name, Receive, Transmit};
use crate::conform::setup::{BUFFERS, Endpoint, MEMORY_SIZE, REGION, initial};
use crate::conform::verdict::{Step, expect, expect_bytes, mismatch};

const POLL_PAUSE: Duration = Duration::from_millis(1);
const ALIGNMENT: usize = 16;

/// The memory of a posted operation.
#[derive(Clone, Copy)]
pub struct Buffer {
    start: usize,
    len: usize,
}

impl Buffer {
    fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }

    /// What it holds until the device writes it.
    pub fn initial(self) -> Vec<u8> {
        initial(self.range())
    }
}

pub struct Application<'a> {
    server: &'a mut Connection,
    names: [Name; Endpoint::ALL.len()],
    timeout: Duration,
    next_buffer: usize,
    /// Those that no case has asked for yet.
    completions: Vec<Completion>,
}

impl<'a> Application<'a> {
    pub(super) fn reset(
        server: &'a mut Connection,
        tester: SocketAddr,
        name: Name,
        timeout: Duration,
    ) -> Result<Self> {
        Ok(Self {
            names: server.call(&Command::Reset { tester, name })?,
            server,
            timeout,
            next_buffer: BUFFERS.start,
            completions: Vec::new(),
        })
    }

    pub fn name_of(&self, endpoint: Endpoint) -> Name {
        self.names[endpoint as usize]
    }

    /// Buffers lie apart, so that an overrun shows.
    fn post(&mut self, len: usize, command: impl FnOnce(Range<usize>) -> Command) -> Step<Buffer> {
        let start = self.next_buffer;
        let buffer = Buffer { start, len };
        self.next_buffer += (len + 1).next_multiple_of(ALIGNMENT);
        self.server.call::<()>(&command(buffer.range()))?;
        Ok(buffer)
    }

    pub fn receive(&mut self, len: usize, receive: Receive) -> Step<Buffer> {
        self.post(len, |buffer| Command::Receive(buffer, receive))
    }

    pub fn transmit(&mut self, len: usize, transmit: Transmit) -> Step<Buffer> {
        self.post(len, |buffer| Command::Transmit(buffer, transmit))
    }

    pub fn close_regions(&mut self) -> Step {
        Ok(self.server.call::<()>(&Command::Revoke)?)
    }

    fn poll(&mut self) -> Step {
        let new: Vec<Completion> = self.server.call(&Command::Completions)?;
        self.completions.extend(new);
        Ok(())
    }

    fn await_cookie(&mut self, cookie: usize) -> Step<Completion> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let is_late = Instant::now() > deadline;
            self.poll()?;
            if let Some(at) = self.completions.iter().position(|it| it.cookie == cookie) {
                return Ok(self.completions.remove(at));
            } else if is_late {
                let actual = format!("none in {:?}", self.timeout);
                return Err(mismatch("completions", "one", actual));
            }
            thread::sleep(POLL_PAUSE);
        }
    }

    pub fn completion(&mut self, buffer: Buffer) -> Step<Completion> {
        self.await_cookie(buffer.start)
    }

    /// A write with this header data has ended.
    pub fn expect_remote_write(&mut self, data: u64) -> Step {
        expect("completion data", Some(data), self.await_cookie(0)?.data)
    }

    pub fn expect_status(&mut self, buffer: Buffer, status: Status) -> Step<Completion> {
        let completion = self.completion(buffer)?;
        expect("completion status", status, Status(completion.status))?;
        Ok(completion)
    }

    pub fn expect_success(&mut self, buffer: Buffer) -> Step {
        self.expect_status(buffer, Status::OK).map(drop)
    }

    pub fn expect_no_completion(&mut self) -> Step {
        self.poll()?;
        expect("completions", 0, self.completions.len())
    }

    /// A device that gets no answer may give up, but may not report success.
    pub fn expect_no_success(&mut self) -> Step {
        self.poll()?;
        let successes = self
            .completions
            .iter()
            .filter(|it| it.status == Status::OK.0);
        expect("successful completions", 0, successes.count())
    }

    /// The operation ends well, with `data` at the start of its buffer and the rest untouched.
    pub fn expect_received(&mut self, buffer: Buffer, data: &[u8]) -> Step<Completion> {
        let completion = self.expect_status(buffer, Status::OK)?;
        expect("completion length", data.len(), completion.length)?;
        self.expect_buffer(buffer, data).map(|()| completion)
    }

    pub fn expect_buffer(&mut self, buffer: Buffer, data: &[u8]) -> Step {
        let with_gap = buffer.start..buffer.range().end + 1;
        let mut expected = initial(with_gap.clone());
        expected[..data.len()].copy_from_slice(data);
        expect_bytes("the buffer", &expected, &self.memory()?[with_gap])
    }

    /// The region has `data` at `offset`, and nothing else in it or beside it has changed.
    pub fn expect_region(&mut self, offset: usize, data: &[u8]) -> Step {
        let (mut expected, actual) = (initial(0..BUFFERS.start), self.memory()?);
        expected[REGION.start + offset..][..data.len()].copy_from_slice(data);
        expect_bytes("the region", &expected[REGION], &actual[REGION])?;
        expect_bytes(
            "the memory around the region",
            &expected,
            &actual[..BUFFERS.start],
        )
    }

    pub fn expect_untouched(&mut self) -> Step {
        self.expect_region(0, &[])?;
        expect_bytes("the buffers", &initial(BUFFERS), &self.memory()?[BUFFERS])
    }

    fn memory(&mut self) -> Result<Vec<u8>> {
        let mut memory = initial(0..MEMORY_SIZE);
        for (offset, run) in self
            .server
            .call::<Vec<(usize, Vec<u8>)>>(&Command::Changes)?
        {
            let place = (memory.get_mut(offset..)).and_then(|rest| rest.get_mut(..run.len()));
            (place.context("the serving side reports memory that it lacks")?).copy_from_slice(&run);
        }
        Ok(memory)
    }
}
