//! Generates the bindings from the installed libfabric headers, and compiles the layout checks.

use std::env;
use std::error::Error;
use std::path::PathBuf;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=c");
    println!("cargo::rerun-if-env-changed=LIBFABRIC_INCLUDE_DIR");
    let include = env::var("LIBFABRIC_INCLUDE_DIR").ok();

    bindgen::builder()
        .header("c/bindings.h")
        .clang_args(include.iter().map(|folder| format!("-I{folder}")))
        .allowlist_type("fid?(_.*)?")
        .allowlist_var("FI_(CLASS|OPT|PROTO|HMEM_P2P)_.*")
        // Each of these brings in the whole of its unnamed enumeration.
        .allowlist_var("FI_(SOCKADDR|ENABLE|AV_COMPLETE|TC_UNSPEC)")
        .blocklist_type("iovec|fi_mr_mode")
        // Newer releases add members to these, so they are declared by hand.
        .blocklist_type("fi_mr_attr|fi_mr_modify|fi_ops_av")
        // The provider must not link libfabric: it would bind to the wrong copy.
        .ignore_functions()
        .prepend_enum_name(false)
        .derive_default(true)
        .generate_comments(false)
        .generate()
        .map_err(|error| format!("{error}; are libfabric's headers (libfabric-dev) installed?"))?
        .write_to_file(PathBuf::from(env::var("OUT_DIR")?).join("bindings.rs"))?;

    cc::Build::new()
        .file("c/layout.c")
        .includes(include)
        .warnings_into_errors(true)
        .cargo_metadata(false)
        .try_compile_intermediates()?;
    Ok(())
}
