//! `uetctl generate`: the device ABI in other languages, from `hw/regmap` alone.

mod catalog;
mod header;
mod manual;
mod systemrdl;

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::json;

use crate::output::Output;

const NOTICE: &str = "Generated from hw/regmap by `make regmap`. Do not edit.";

#[derive(Args)]
pub struct Arguments {
    format: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Registers, descriptors and codes for C and C++
    Header,
    /// The register and doorbell pages in SystemRDL 2.0
    Systemrdl,
    /// The register and descriptor manual, in Markdown
    Manual,
}

pub fn run(arguments: &Arguments, output: Output) -> Result<()> {
    let mut text = String::new();
    match arguments.format {
        Format::Header => header::write(&mut text),
        Format::Systemrdl => systemrdl::write(&mut text),
        Format::Manual => manual::write(&mut text),
    }?;
    Ok(output.print(&json!({ "text": text }), || text)?)
}
