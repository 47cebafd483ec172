fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // libfabric unloads its providers, but thread-local destructors and the NIC's standby thread
    // can outlive that.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
