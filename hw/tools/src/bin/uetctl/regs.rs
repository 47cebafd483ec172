//! `uetctl regs`: the register page, by name.

use std::num::ParseIntError;

use anyhow::{Context, Result, bail};
use clap::Args;
use serde_json::json;
use uet_driver::RegisterPage;
use uet_driver::bus::Notice;
use uet_regmap::ids::ContextId;
use uet_regmap::registers::{self, CONTEXT_LIMIT, Register, Writer};
use uet_regmap::schema::Values;
use uet_regmap::status::Status;

use crate::output::Output;
use crate::target::{self, Choice};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: Choice,
    /// Use the device that this process has open
    #[arg(long, short, conflicts_with_all = ["device", "iface"])]
    pid: Option<u32>,
    /// The register to read or write [default: read all]
    #[arg(value_parser = register)]
    name: Option<Register>,
    /// The value to write, decimal or 0x hexadecimal
    #[arg(value_parser = number)]
    value: Option<u32>,
}

fn register(name: &str) -> Result<Register> {
    let found = registers::ALL
        .iter()
        .find(|register| register.name.eq_ignore_ascii_case(name));
    found
        .copied()
        .with_context(|| format!("the registers are {}", names(|_| true)))
}

fn names(wanted: fn(&&Register) -> bool) -> String {
    registers::ALL
        .iter()
        .filter(wanted)
        .map(|register| register.name)
        .collect::<Vec<_>>()
        .join(", ")
}

fn number(text: &str) -> Result<u32, ParseIntError> {
    text.strip_prefix("0x")
        .map_or_else(|| text.parse(), |digits| u32::from_str_radix(digits, 16))
}

pub fn run(arguments: &Arguments, output: Output) -> Result<()> {
    let (bus, pages) = match arguments.pid {
        Some(pid) => (None, target::pages_of(pid)?),
        None => {
            let bus = arguments.choice.open()?;
            let page = RegisterPage::new(bus.map_registers()?);
            (Some(bus), vec![page])
        }
    };
    if let (Some(register), Some(value)) = (arguments.name, arguments.value) {
        write(&pages, register, value)?;
        bus.iter().for_each(|bus| bus.notify(Notice::Control));
    }
    for page in &pages {
        match arguments.name {
            Some(register) => show(&register, page.read(register), output)?,
            None => dump(page, output)?,
        }
    }
    // Last, since the registers of a wrong or dead device are worth seeing too.
    Ok(pages
        .iter()
        .try_for_each(|page| page.identify().map(drop))?)
}

fn write(pages: &[RegisterPage], register: Register, value: u32) -> Result<()> {
    if register.writer != Writer::Driver {
        let writable = names(|register| register.writer == Writer::Driver);
        bail!(
            "only the device writes {}; the driver writes {writable}",
            register.name
        );
    }
    let [page] = pages else {
        bail!(
            "the process has {} devices open, and a write needs exactly one",
            pages.len()
        );
    };
    page.write(register, value);
    Ok(())
}

fn dump(page: &RegisterPage, output: Output) -> Result<()> {
    for register in registers::ALL {
        show(register, page.read(*register), output)?;
    }
    for context in 1..=CONTEXT_LIMIT {
        let offset = registers::context_status(ContextId(context));
        let value = page.read_at(offset);
        if ![0, u32::MAX].contains(&value) {
            let fields = decode_values(&Status::VALUES, value);
            print(
                &format!("CONTEXT_STATUS[{context}]"),
                offset,
                value,
                &fields,
                output,
            )?;
        }
    }
    Ok(())
}

fn show(register: &Register, value: u32, output: Output) -> Result<()> {
    let fields = match (register.values, register.name) {
        (Some(values), _) => decode_values(values, value),
        (_, "IDENTITY") => vec![value.to_le_bytes().escape_ascii().to_string()],
        (_, "ABI_VERSION") => vec![format!("{}.{}", value >> 16, value & 0xFFFF)],
        (_, name) if name.starts_with("LINK_IP") => {
            value.to_le_bytes().map(|byte| byte.to_string()).into()
        }
        _ => vec![value.to_string()],
    };
    print(register.name, register.offset, value, &fields, output)
}

/// The names of the bits that are set, or of the code.
pub fn decode_values(values: &Values, value: u32) -> Vec<String> {
    let value = u64::from(value);
    let applies = |known: u64| {
        if values.are_bits {
            value & known != 0
        } else {
            value == known
        }
    };
    values
        .values
        .iter()
        .filter(|known| applies(known.value))
        .map(|known| known.name.into())
        .collect()
}

fn print(name: &str, offset: usize, value: u32, fields: &[String], output: Output) -> Result<()> {
    let record = json!({ "name": name, "offset": offset, "value": value, "fields": fields });
    Ok(output.print(&record, || {
        format!(
            "{offset:#05x}  {name:<18} {value:#010x}  {}",
            fields.join(" ")
        )
    })?)
}
