//! The register and descriptor manual.

use std::fmt::{Result, Write};

use uet_regmap::registers;
use uet_regmap::schema::{Layout, Values};

use super::NOTICE;
use super::catalog::{self, Section, sentence};

const PREAMBLE: &str = "\
# Registers and descriptors

The same definitions are in `hw/regmap/generated/`, for C (`uet_regs.h`) and for hardware tools (`uet.rdl`).
[Bring-up](bring-up.md) says how to test a device against them.";

pub fn write(out: &mut String) -> Result {
    writeln!(out, "<!-- {NOTICE} -->\n{PREAMBLE}")?;
    for section in catalog::sections() {
        writeln!(out, "\n## {}\n\n{}", section.title, section.introduction())?;
        if section.title == catalog::REGISTERS {
            write_registers(out)?;
        }
        write_constants(out, &section)?;
        section
            .layouts
            .iter()
            .try_for_each(|layout| write_layout(out, layout))?;
        section
            .values
            .iter()
            .try_for_each(|values| write_values(out, values))?;
    }
    Ok(())
}

fn table(out: &mut String, columns: &[&str]) -> Result {
    writeln!(
        out,
        "\n| {} |\n|{}",
        columns.join(" | "),
        "---|".repeat(columns.len())
    )
}

fn link(name: &str) -> String {
    format!("[{name}](#{})", name.to_lowercase())
}

fn write_registers(out: &mut String) -> Result {
    table(out, &["Offset", "Register", "Written by", "Meaning"])?;
    for register in registers::ALL {
        let bits = register
            .values
            .map(|values| format!(" See {}.", link(values.name)))
            .unwrap_or_default();
        let doc = sentence(register.doc);
        writeln!(
            out,
            "| {:#05x} | `{}` | {:?} | {doc}{bits} |",
            register.offset, register.name, register.writer
        )?;
    }
    Ok(())
}

fn write_constants(out: &mut String, section: &Section) -> Result {
    if !section.constants.is_empty() {
        table(out, &["Constant", "Value", "Meaning"])?;
    }
    for constant in &section.constants {
        let (name, value) = (constant.name, constant.value);
        writeln!(
            out,
            "| `{name}` | {value} ({value:#x}) | {} |",
            section.describe(constant)
        )?;
    }
    Ok(())
}

fn write_layout(out: &mut String, layout: &Layout) -> Result {
    writeln!(
        out,
        "\n### {}\n\n{} {} bytes.",
        layout.name,
        sentence(layout.doc),
        layout.size
    )?;
    table(out, &["Offset", "Bytes", "Field", "Type", "Meaning"])?;
    for field in layout.fields {
        let shape = catalog::shape(field);
        let mut values = catalog::sections()
            .into_iter()
            .flat_map(|section| section.values);
        let described = shape.layout.is_some() || values.any(|values| values.name == shape.element);
        let element = if described {
            link(shape.element)
        } else {
            shape.element.to_owned()
        };
        let count = shape
            .count
            .map(|count| format!(" x {count}"))
            .unwrap_or_default();
        let doc = sentence(field.doc);
        writeln!(
            out,
            "| {} | {} | `{}` | {element}{count} | {doc} |",
            field.offset, field.size, field.name
        )?;
    }
    Ok(())
}

fn write_values(out: &mut String, values: &Values) -> Result {
    writeln!(out, "\n### {}\n\n{}", values.name, sentence(values.doc))?;
    table(
        out,
        &[
            if values.are_bits { "Bit" } else { "Value" },
            "Name",
            "Meaning",
        ],
    )?;
    for value in values.values {
        let number = if values.are_bits {
            value.value.trailing_zeros().into()
        } else {
            value.value
        };
        writeln!(
            out,
            "| {number} | `{}` | {} |",
            value.name,
            sentence(value.doc)
        )?;
    }
    Ok(())
}
