//! The register and doorbell pages in SystemRDL 2.0. Structures in host memory are not part of it.

use std::fmt::{Result, Write};

use uet_regmap::ids::Doorbell;
use uet_regmap::registers::{self, CONTEXT_LIMIT, CONTEXT_STATUS_BASE, Register, Writer};
use uet_regmap::statistics::{self, Statistics};
use uet_regmap::{ABI_MAJOR, ABI_MINOR, IDENTITY, PAGE_SIZE};

use super::NOTICE;
use super::catalog::sentence;

const BY_DEVICE: &str = "sw = r; hw = w;";
const BY_DRIVER: &str = "sw = rw; hw = r; reset = 0;";

pub fn write(out: &mut String) -> Result {
    writeln!(
        out,
        "// {NOTICE}\naddrmap uet {{\n    name = \"One function of a UET device\";"
    )?;
    writeln!(out, "    littleendian;\n    lsb0;")?;
    registers::ALL
        .iter()
        .try_for_each(|register| write_register(out, register))?;

    open(
        out,
        "Why the context with this ID has stopped, or 0. Entry 0 is unused.",
    )?;
    writeln!(out, "        field {{ {BY_DEVICE} }} STATUS[15:0];")?;
    writeln!(
        out,
        "    }} CONTEXT_STATUS[{}] @ {CONTEXT_STATUS_BASE:#05x};",
        CONTEXT_LIMIT + 1
    )?;

    for count in Statistics::LAYOUT.fields {
        open(out, count.doc)?;
        writeln!(
            out,
            "        regwidth = 64;\n        field {{ {BY_DEVICE} }} VALUE[63:0];"
        )?;
        writeln!(
            out,
            "    }} {} @ {:#05x};",
            count.name.to_uppercase(),
            statistics::BASE + count.offset
        )?;
    }

    writeln!(
        out,
        "\n    regfile {{\n        desc = \"Element n is the doorbell page of context n + 1.\";"
    )?;
    writeln!(
        out,
        "        reg {{ field {{ {BY_DRIVER} swmod; }} INDEX[31:0]; }} DOORBELL[{}];",
        Doorbell::PER_PAGE
    )?;
    writeln!(
        out,
        "    }} DOORBELL_PAGE[{CONTEXT_LIMIT}] @ {PAGE_SIZE:#x} += {PAGE_SIZE:#x};\n}};"
    )
}

fn quoted(doc: &str) -> String {
    format!("\"{}\"", sentence(doc).replace('"', "\\\""))
}

fn open(out: &mut String, doc: &str) -> Result {
    writeln!(out, "\n    reg {{\n        desc = {};", quoted(doc))
}

fn write_register(out: &mut String, register: &Register) -> Result {
    open(out, register.doc)?;
    let access = match (register.writer, fixed_value(register)) {
        (_, Some(value)) => format!("sw = r; hw = na; reset = {value:#x};"),
        (Writer::Device, None) => BY_DEVICE.to_owned(),
        (Writer::Driver, None) => BY_DRIVER.to_owned(),
    };
    match register.values.filter(|values| values.are_bits) {
        None => writeln!(out, "        field {{ {access} }} VALUE[31:0];")?,
        Some(bits) => {
            for bit in bits.values {
                let (doc, position) = (quoted(bit.doc), bit.value.trailing_zeros());
                writeln!(
                    out,
                    "        field {{ {access} desc = {doc}; }} {}[{position}:{position}];",
                    bit.name
                )?;
            }
        }
    }
    writeln!(out, "    }} {} @ {:#05x};", register.name, register.offset)
}

fn fixed_value(register: &Register) -> Option<u32> {
    let version = u32::from(ABI_MAJOR) << 16 | u32::from(ABI_MINOR);
    let fixed = [
        (registers::IDENTITY, IDENTITY),
        (registers::ABI_VERSION, version),
    ];
    fixed
        .into_iter()
        .find(|(known, _)| known.offset == register.offset)
        .map(|(_, value)| value)
}
