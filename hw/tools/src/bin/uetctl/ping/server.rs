//! `uetctl ping --serve`: a NIC with no client, which only acknowledges.

use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Context, Result};
use uet_bus::embedded::WireOptions;
use uet_softnic::{Nic, ProgressReason};
use uet_sys::Watch;
use uet_tss::file::WATCH_INTERVAL;

use super::Arguments;
use crate::{key, target};

pub fn serve(arguments: &Arguments, wire: WireOptions) -> Result<()> {
    let keys = key::setting::keys()?;
    let own = target::best_interface(&arguments.iface)?;
    let address = SocketAddr::new(own.ip, arguments.port);
    let config = uet_softnic::Config {
        port: arguments.port,
        rails: target::rails(&own, &arguments.iface)?,
        wire,
        ..uet_softnic::Config::new((&own).into())
    };
    let mut nic = Nic::new(&config).with_context(|| format!("cannot open UDP {address}"))?;
    let mut key_file = keys.map(|(file, keyring)| {
        nic.set_keys(keyring);
        file
    });
    eprintln!("uetctl: answering pings at {address} on {}", own.name);
    let (mut watch, mut looked) = (Watch::default(), Instant::now());
    loop {
        // A packet wakes it, so the keys are current before that is opened.
        if let Some(file) = &mut key_file
            && looked.elapsed() >= WATCH_INTERVAL
        {
            looked = Instant::now();
            if let Some(keyring) = key::new_keys(file) {
                nic.set_keys(keyring);
            }
        }
        while nic.progress(ProgressReason::Serve) {}
        nic.progress(ProgressReason::Idle);
        watch.clear();
        nic.prepare_to_sleep(&mut watch);
        watch.sleep();
    }
}
