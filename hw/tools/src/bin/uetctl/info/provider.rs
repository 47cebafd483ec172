//! Whether libfabric finds the provider. Its own `fi_info` is asked, under the user's settings.

use std::process::{Command, Output};
use std::{env, io};

use serde_json::{Value, json};

use crate::library;
use crate::target::Choice;

pub fn find(choice: &Choice) -> Value {
    ask(choice).unwrap_or_else(|error| {
        json!({ "found": null, "note": format!("cannot run fi_info ({error}); Debian has it in libfabric-bin") })
    })
}

fn ask(choice: &Choice) -> io::Result<Value> {
    let fi_info = |arguments: &[&str]| {
        Command::new("fi_info")
            .args(arguments)
            .envs(choice.settings())
            .env("FI_LOG_LEVEL", "warn")
            .output()
    };
    let version = lines(&fi_info(&["--version"])?)
        .find_map(|line| Some(line.strip_prefix("libfabric: ")?.to_owned()));
    let listing = fi_info(&["--provider", "uet"])?;
    let loaded = listing.status.success()
        || lines(
            &Command::new("fi_info")
                .arg("--list")
                .env_remove("FI_PROVIDER")
                .output()?,
        )
        .any(|line| line == "uet:");
    let mut report = json!({ "found": loaded, "libfabric": version });
    if !listing.status.success() {
        report["problem"] = if loaded {
            why_silent(&listing)
        } else {
            how_to_load()
        }
        .into();
    }
    Ok(report)
}

fn lines(output: &Output) -> impl Iterator<Item = String> + use<> {
    let text = String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned();
    text.lines()
        .map(str::to_owned)
        .collect::<Vec<_>>()
        .into_iter()
}

fn why_silent(listing: &Output) -> String {
    let warning = lines(listing).filter(|line| line.contains(":uet:")).last();
    let reason = match (&warning, env::var("FI_PROVIDER")) {
        (Some(warning), _) => warning
            .split_once("<warn> ")
            .map_or(&**warning, |(_, text)| text)
            .to_owned(),
        (None, Ok(filter)) if filter != "uet" => {
            format!("FI_PROVIDER is {filter}; export FI_PROVIDER=uet")
        }
        _ => "FI_LOG_LEVEL=info fi_info -p uet says why".into(),
    };
    format!("libfabric loads the provider, but lists nothing for it: {reason}")
}

fn how_to_load() -> String {
    let remedy = match library::nearby_folder() {
        Some(folder) => format!("export FI_PROVIDER_PATH={}", folder.display()),
        None => "set FI_PROVIDER_PATH to the folder of libuet-fi.so, or unset it for libfabric's own folder".into(),
    };
    format!("libfabric does not find the provider: {remedy}")
}
