//! `uetctl info`: what this host has, and what keeps it from working or slows it.

mod provider;
mod warnings;

use std::fmt::Write;

use anyhow::{Result, bail};
use serde_json::{Value, json};
use uet_bus::{interface, vfio};
use uet_driver::Device;
use uet_regmap::registers::Capabilities;

use crate::output::{Output, plain};
use crate::regs::decode_values;
use crate::target::Choice;

pub fn run(choice: &Choice, output: Output) -> Result<()> {
    let provider = provider::find(choice);
    let (device, warnings) = device(choice)
        .unwrap_or_else(|error| (json!({ "problem": format!("{error:#}") }), Vec::new()));
    let report = json!({
        "provider": provider,
        "device": device,
        "interfaces": interfaces()?,
        "pci": pci_functions(),
        "warnings": warnings,
    });
    output.print(&report, || text(&report))?;
    for part in ["device", "provider"] {
        if let Some(problem) = report[part].get("problem") {
            bail!("{}", plain(problem));
        }
    }
    Ok(())
}

/// Its description, and the warnings about it.
fn device(choice: &Choice) -> Result<(Value, Vec<String>)> {
    let device = Device::open(choice.open()?)?;
    let (major, minor) = device.registers().identify()?;
    let (link, limits) = (device.link(), device.limits());
    let description = json!({
        "name": choice.name()?.to_string(),
        "abi": format!("{major}.{minor}"),
        "link_up": link.up,
        "address": link.ip.to_string(),
        "mtu": link.mtu,
        "payload": link.payload,
        "speed_mbps": link.speed,
        "capabilities": decode_values(&Capabilities::VALUES, device.capabilities().bits()),
        "default_job": device.default_job().0,
        "max_contexts": limits.contexts,
        "max_endpoints": limits.endpoints,
        "max_cqs": limits.cqs,
        "max_counters": limits.counters,
        "max_regions": limits.regions,
        "max_jobs": limits.jobs,
    });
    Ok((
        description,
        warnings::find(&choice.name()?, choice, &device),
    ))
}

fn interfaces() -> Result<Vec<Value>> {
    let describe = |link: interface::HostInterface| {
        json!({
            "name": link.name,
            "address": link.ip.to_string(),
            "mtu": link.mtu,
            "speed_mbps": link.speed_mbps,
            "reach": format!("{:?}", link.reach),
        })
    };
    Ok(interface::list()?.into_iter().map(describe).collect())
}

fn pci_functions() -> Vec<Value> {
    let describe = |facts: vfio::sysfs::Facts| {
        json!({
            "address": facts.address.to_string(),
            "id": facts.id.to_string(),
            "model": facts.id.model().map(|model| model.name),
            "state": facts.usable_group().map_or_else(|error| error.to_string(), |_| "ready".into()),
        })
    };
    vfio::sysfs::list().into_iter().map(describe).collect()
}

/// A heading for each part, then a line for each of its fields or items.
fn text(report: &Value) -> String {
    let fields = |value: &Value| value.as_object().cloned().unwrap_or_default().into_iter();
    let mut text = String::new();
    for (part, value) in fields(report) {
        let lines: Vec<_> = match &value {
            Value::Array(items) if items.is_empty() => vec!["none".into()],
            Value::Array(items) if items[0].is_string() => items.iter().map(plain).collect(),
            Value::Array(items) => {
                let pairs =
                    |item| fields(item).map(|(name, value)| format!("{name}={}", plain(&value)));
                items
                    .iter()
                    .map(|item| pairs(item).collect::<Vec<_>>().join("  "))
                    .collect()
            }
            _ => fields(&value)
                .map(|(name, value)| format!("{name:<14} {}", plain(&value)))
                .collect(),
        };
        // Writing to a string cannot fail.
        let _ = writeln!(text, "{part}\n  {}", lines.join("\n  "));
    }
    text
}
