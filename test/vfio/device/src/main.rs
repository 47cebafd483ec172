//! `uet-qemu-nic FOLDER SLOT[=FAULT]...`: serves one software NIC for each slot of a QEMU guest.
//!
//! The folder holds the guest's memory (`ram`) and QEMU's control socket (`qmp`), and gets a socket
//! named after each slot for QEMU's `ivshmem-doorbell`. The NICs send on `FI_UET_IFACE`, else `lo`,
//! and follow `FI_UET_DSCP`.

mod card;
mod fault;
mod guest;
mod iommu;
mod ivshmem;

use std::path::Path;
use std::sync::Arc;
use std::{env, process, thread};

use anyhow::{Context, Result};
use uet_bus::interface;
use uet_softnic::Config;

use crate::card::Card;
use crate::fault::Fault;
use crate::iommu::Iommu;

fn main() -> Result<()> {
    let mut arguments = env::args().skip(1);
    let folder = arguments
        .next()
        .context("usage: uet-qemu-nic FOLDER SLOT[=FAULT]...")?;
    let folder = Path::new(&folder);
    let links = interface::choose(
        &interface::list()?,
        &env::var("FI_UET_IFACE").unwrap_or("lo".into()),
    )?;
    let mut config = Config::new((&links[0]).into());
    config.wire.dscp = env::var("FI_UET_DSCP").unwrap_or_default().parse()?;
    let iommu = Arc::new(Iommu::new(folder)?);
    for argument in arguments {
        let (slot, fault) = argument.split_once('=').unwrap_or((&argument, "none"));
        let (socket, fault) = (folder.join(slot), Fault::named(fault)?);
        let (slot, iommu, config) = (u8::from_str_radix(slot, 16)?, iommu.clone(), config.clone());
        thread::spawn(move || {
            let Err(error) = Card::plug_in(&socket, slot, fault, iommu, &config).map(Card::run);
            eprintln!("slot {slot:02x}: {error:#}");
            process::exit(1);
        });
    }
    loop {
        thread::park();
    }
}
