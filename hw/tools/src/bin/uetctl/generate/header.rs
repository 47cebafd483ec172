//! The C header.

use std::fmt::{Result, Write};

use uet_regmap::registers;
use uet_regmap::schema::{Layout, Values};

use super::NOTICE;
use super::catalog::{self, c_prefix, c_type, sentence};

const PREAMBLE: &str = "\
/* SPDX-License-Identifier: BSD-2-Clause */
#ifndef UET_REGS_H
#define UET_REGS_H

#include <assert.h>
#include <stddef.h>
#include <stdint.h>";

pub fn write(out: &mut String) -> Result {
    writeln!(out, "/* The UET device ABI. {NOTICE} */\n{PREAMBLE}")?;
    for section in catalog::sections() {
        writeln!(out, "\n/* ---- {} ---- */\n", section.title)?;
        for constant in &section.constants {
            writeln!(
                out,
                "#define UET_{} {:#x}u{}",
                constant.name,
                constant.value,
                comment(&section.describe(constant))
            )?;
        }
        if section.title == catalog::REGISTERS {
            for register in registers::ALL {
                writeln!(
                    out,
                    "#define UET_REG_{} {:#05x}u{}",
                    register.name,
                    register.offset,
                    comment(register.doc)
                )?;
            }
        }
        section
            .values
            .iter()
            .try_for_each(|values| write_values(out, values))?;
        section
            .layouts
            .iter()
            .try_for_each(|layout| write_layout(out, layout))?;
    }
    writeln!(out, "\n#endif")
}

fn comment(doc: &str) -> String {
    if doc.is_empty() {
        String::new()
    } else {
        format!(" /* {} */", sentence(doc))
    }
}

fn write_values(out: &mut String, values: &Values) -> Result {
    writeln!(out, "\n/* {} */", sentence(values.doc))?;
    let prefix = c_prefix(values.name);
    for value in values.values {
        writeln!(
            out,
            "#define {prefix}_{} {:#x}u{}",
            value.name,
            value.value,
            comment(value.doc)
        )?;
    }
    Ok(())
}

fn write_layout(out: &mut String, layout: &Layout) -> Result {
    let name = format!("struct {}", c_type(layout.name));
    writeln!(out, "\n/* {} */\n{name} {{", sentence(layout.doc))?;
    for field in layout.fields {
        let shape = catalog::shape(field);
        let element = match shape.layout {
            Some(inner) => format!("struct {}", c_type(inner.name)),
            None => format!("uint{}_t", shape.size * 8),
        };
        let count = shape
            .count
            .map(|count| format!("[{count}]"))
            .unwrap_or_default();
        writeln!(
            out,
            "\t{element} {}{count};{}",
            field.name,
            comment(field.doc)
        )?;
    }
    writeln!(
        out,
        "}};\nstatic_assert(sizeof({name}) == {}, \"size\");",
        layout.size
    )?;
    for field in &layout.fields[1..] {
        writeln!(
            out,
            "static_assert(offsetof({name}, {}) == {}, \"offset\");",
            field.name, field.offset
        )?;
    }
    Ok(())
}
