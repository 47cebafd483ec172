//! The guest's memory, and a walk of its Intel VT-d tables in legacy mode.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use uet_sys::shared_memory::{Pages, Window};

pub const READ: u64 = 1 << 0;
pub const WRITE: u64 = 1 << 1;
const PRESENT: u64 = 1 << 0;
const LARGE_PAGE: u64 = 1 << 7;
const ADDRESS_BITS: u64 = 0x000F_FFFF_FFFF_F000;
/// The root table's address register, on QEMU's q35 machine.
const READ_ROOT_ADDRESS: &str = "xp /1gx 0xfed90020";

pub struct Iommu {
    pub ram_file: File,
    ram: Arc<Pages>,
    qmp: PathBuf,
    root: OnceLock<u64>,
}

impl Iommu {
    pub fn new(folder: &Path) -> Result<Self> {
        let ram_file = File::options()
            .read(true)
            .write(true)
            .open(folder.join("ram"))?;
        let len = ram_file.metadata()?.len() as usize;
        // SAFETY: QEMU never shrinks the guest's memory.
        let ram = Arc::new(unsafe { Pages::of_file(ram_file.as_fd(), 0, len) }?);
        Ok(Self {
            ram_file,
            ram,
            qmp: folder.join("qmp"),
            root: OnceLock::new(),
        })
    }

    /// Guest memory, by physical address.
    pub fn ram(&self) -> Window {
        Window::of(self.ram.clone())
    }

    /// The physical address of `iova`, if the device in `slot` of bus 0 has all of `rights` there.
    pub fn translate(&self, slot: u8, iova: u64, rights: u64) -> Option<usize> {
        let ram = self.ram();
        let inside = |address: u64| Some(address as usize).filter(|&address| address < ram.size());
        let load = |address| Some(ram.double_word(inside(address)?).load(Ordering::Acquire));
        let follow = |address| {
            load(address)
                .filter(|entry| entry & PRESENT != 0)
                .map(|entry| entry & ADDRESS_BITS)
        };

        let root = *self
            .root
            .get_or_init(|| self.ask_for_root().expect("QEMU answers"));
        let context = follow(root)? + u64::from(slot << 3) * 16;
        let levels = (load(context + 8)? & 7) + 2;
        if iova >> (12 + 9 * levels) != 0 {
            return None;
        }
        let mut table = follow(context)?;
        for shift in (0..levels).rev().map(|level| 12 + 9 * level) {
            let entry = load(table + (iova >> shift & 0x1FF) * 8)
                .filter(|entry| entry & rights == rights)?;
            table = entry & ADDRESS_BITS;
            if shift == 12 || entry & LARGE_PAGE != 0 {
                return inside(table + iova % (1 << shift));
            }
        }
        None
    }

    fn ask_for_root(&self) -> Result<u64> {
        let mut qemu = UnixStream::connect(&self.qmp)?;
        qemu.set_read_timeout(Some(Duration::from_secs(30)))?;
        let command = json!({ "execute": "human-monitor-command", "arguments": { "command-line": READ_ROOT_ADDRESS } });
        writeln!(
            qemu,
            "{}\n{command}",
            json!({ "execute": "qmp_capabilities" })
        )?;
        let mut replies = BufReader::new(qemu).lines().map_while(Result::ok);
        let digits = replies.find_map(|line| {
            let reply: Value = serde_json::from_str(&line).ok()?;
            Some(
                reply["return"]
                    .as_str()?
                    .split_once("0x")?
                    .1
                    .trim()
                    .to_owned(),
            )
        });
        Ok(u64::from_str_radix(&digits.context("no reply")?, 16)? & ADDRESS_BITS)
    }
}
