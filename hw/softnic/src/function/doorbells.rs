//! A context's doorbells: those of its page and, once they are used up, more in host memory.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use uet_regmap::PAGE_SIZE;
use uet_regmap::admin::HOST_DOORBELLS;
use uet_regmap::ids::Doorbell;
use uet_regmap::status::Status;
use uet_sys::shared_memory::{SharedWord, Window};

use super::rings::map;
use crate::Host;

/// A doorbell that an object has.
pub(crate) struct Bell {
    pub number: Doorbell,
    word: SharedWord,
}

impl Bell {
    /// What the driver wrote before it rang is visible afterwards.
    #[inline]
    pub fn read(&self) -> u32 {
        self.word.load(Ordering::Acquire)
    }
}

pub(crate) struct Doorbells {
    bar: Window,
    page: usize,
    in_host_memory: Option<Window>,
    /// Those of the page are in front, since they are cheaper to ring.
    free: VecDeque<Doorbell>,
}

impl Doorbells {
    pub fn new(bar: Window, page: usize) -> Self {
        Self {
            bar,
            page,
            in_host_memory: None,
            free: (0..Doorbell::PER_PAGE as u16).map(Doorbell).collect(),
        }
    }

    pub fn extend(&mut self, host: &dyn Host, address: u64) -> Result<(), Status> {
        if self.in_host_memory.is_some() {
            return Err(Status::BAD_STATE);
        }
        self.in_host_memory = Some(map(host, address, HOST_DOORBELLS * size_of::<u32>())?);
        let numbers = (Doorbell::PER_PAGE as u16..).take(HOST_DOORBELLS);
        self.free.extend(numbers.map(Doorbell));
        Ok(())
    }

    pub fn take(&mut self) -> Result<[Doorbell; 2], Status> {
        // They are taken and given in pairs, so there is never just one.
        let mut next = || self.free.pop_front().ok_or(Status::NO_DOORBELL);
        Ok([next()?, next()?])
    }

    pub fn give(&mut self, pair: [Doorbell; 2]) {
        for number in pair.into_iter().rev() {
            match number.offset() < PAGE_SIZE {
                true => self.free.push_front(number),
                false => self.free.push_back(number),
            }
        }
    }

    /// Sets a doorbell that has been taken to 0.
    pub fn start(&self, number: Doorbell) -> Bell {
        let word = match (&self.in_host_memory, number.offset().checked_sub(PAGE_SIZE)) {
            (Some(memory), Some(offset)) => memory.shared_word(offset),
            _ => self.bar.shared_word(self.page + number.offset()),
        };
        word.store(0, Ordering::Release);
        Bell { number, word }
    }
}
