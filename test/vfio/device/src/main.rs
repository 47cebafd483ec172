//! `uet-qemu-nic FOLDER SLOT[=FAULT]...`: serves one software NIC for each slot of a QEMU guest.
//!
//! The folder holds the guest's memory (`ram`) and QEMU's control socket (`qmp`), and gets a socket
//! named after each slot for QEMU's `ivshmem-doorbell`. The NICs send on `FI_UET_IFACE`, else `lo`.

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
    let iommu = Arc::new(Iommu::new(folder)?);
    for argument in arguments {
        let (slot, fault) = argument.split_once('=').unwrap_or((&argument, "none"));
        let (socket, fault) = (folder.join(slot), Fault::named(fault)?);
        let (slot, iommu, link) = (
            u8::from_str_radix(slot, 16)?,
            iommu.clone(),
            (&links[0]).into(),
        );
        thread::spawn(move || {
            let Err(error) = Card::plug_in(&socket, slot, fault, iommu, link).map(Card::run);
            eprintln!("slot {slot:02x}: {error:#}");
            process::exit(1);
        });
    }
    loop {
        thread::park();
    }
}
