//! Has Open MPI pass the settings to other hosts. Left alone it passes only its own, while other
//! launchers pass the whole environment.

use std::collections::BTreeSet;
use std::env;
use std::ffi::OsString;

use super::Variable;
use super::settings::inherited;

const PUBLIC_LIST: &str = "OMPI_MCA_mca_base_env_list";
const DELIMITER: &str = "OMPI_MCA_mca_base_env_list_delimiter";
const INTERNAL_LIST: &str = "OMPI_MCA_mca_base_env_list_internal";
const PMIX_LIST: &str = "PMIX_MCA_pmdl_ompi_include_envars";
const PMIX_DEFAULT: &str = "OMPI_*,OPAL_*";
const LIBFABRIC: &str = "FI_";

/// The variables that forward `settings` and the user's own settings of libfabric.
pub fn variables(settings: &[Variable]) -> [Variable; 2] {
    let users = env::vars_os()
        .filter_map(|(name, _)| name.into_string().ok())
        .filter(|name| name.starts_with(LIBFABRIC))
        .filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
    let names = (settings.iter().map(|(name, _)| name.to_string()))
        .filter(|name| !name.starts_with("OMPI_"))
        .chain(users)
        .collect();
    [for_version_4(&names), for_version_5(&names)]
}

/// Version 4 refuses the public list beside `-x`, and beside the internal list that `--tune` fills.
/// So the public one is used only if the user already does.
fn for_version_4(names: &BTreeSet<String>) -> Variable {
    let delimiter = inherited(DELIMITER).unwrap_or_else(|| ";".into());
    let delimiter = delimiter.to_string_lossy();
    match env::var_os(PUBLIC_LIST) {
        Some(list) => (PUBLIC_LIST, extend(list, &delimiter, names)),
        None => (INTERNAL_LIST, extend(OsString::new(), &delimiter, names)),
    }
}

/// Version 5 takes patterns, which also cover what is exported after `--print`.
fn for_version_5(names: &BTreeSet<String>) -> Variable {
    let mut patterns = names.clone();
    patterns.retain(|name| !name.starts_with(LIBFABRIC));
    patterns.insert(format!("{LIBFABRIC}*"));
    let list = inherited(PMIX_LIST).unwrap_or_else(|| PMIX_DEFAULT.into());
    (PMIX_LIST, extend(list, ",", &patterns))
}

/// Adds the names last, so that their values win over any that the list gives them.
fn extend(mut list: OsString, delimiter: &str, names: &BTreeSet<String>) -> OsString {
    let old = list.to_string_lossy().into_owned();
    for name in names {
        if !old.split(delimiter).any(|item| item == name) {
            if !list.is_empty() {
                list.push(delimiter);
            }
            list.push(name);
        }
    }
    list
}
