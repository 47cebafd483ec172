//! Finds the provider, and loads libfabric.

use std::ffi::{CStr, CString, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::{env, io, mem};

use crate::host::{Buffer, PAGE};

/// Names the libfabric to load in place of the system's.
pub const LIBFABRIC: &str = "UET_TEST_LIBFABRIC";
/// Names the libfabric for tests that need version 2.
pub const LIBFABRIC2: &str = "UET_TEST_LIBFABRIC2";

const PROVIDER_PATH: &str = "FI_PROVIDER_PATH";

/// The root of the source tree.
pub fn workspace() -> PathBuf {
    PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

/// Where the provider and the tools are built.
pub fn build_folder() -> PathBuf {
    let target = env::var_os("CARGO_TARGET_DIR").map(PathBuf::from);
    workspace()
        .join(target.unwrap_or("target".into()))
        .join("release")
}

/// Builds the provider and the tools, unless `FI_PROVIDER_PATH` names one: cargo does not know that the tests
/// need it, and would let them pass on a stale library.
pub fn build_provider() {
    if env::var_os(PROVIDER_PATH).is_none() {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--release"]);
        let status = cargo.current_dir(workspace()).status();
        assert!(
            status.is_ok_and(|status| status.success()),
            "the provider does not build"
        );
    }
}

/// The variables that a test process needs and this process lacks.
pub fn environment() -> Vec<(&'static str, String)> {
    let defaults = [
        (PROVIDER_PATH, build_folder().display().to_string()),
        ("FI_PROVIDER", "uet".into()),
        // Debian's libfabric links two libraries that would install signal handlers.
        ("IPATH_NO_BACKTRACE", "1".into()),
        ("HFI_NO_BACKTRACE", "1".into()),
        ("FI_UET_IFACE", "lo".into()),
    ];
    defaults
        .into_iter()
        .filter(|(name, _)| env::var_os(name).is_none())
        .collect()
}

fn handle() -> *mut c_void {
    static HANDLE: OnceLock<usize> = OnceLock::new();
    *HANDLE.get_or_init(|| {
        let path = env::var(LIBFABRIC).unwrap_or("libfabric.so.1".into());
        let name = CString::new(path.clone()).expect("a path");
        // SAFETY: the name is a C string, and the library stays loaded.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) };
        assert!(!handle.is_null(), "cannot load {path}");
        handle as usize
    }) as *mut c_void
}

/// One of libfabric's exported functions.
///
/// # Safety
/// `F` must be the function's type.
pub(super) unsafe fn function<F>(name: &CStr) -> F {
    // SAFETY: the handle is open.
    let address = unsafe { libc::dlsym(handle(), name.as_ptr()) };
    assert!(!address.is_null(), "libfabric has no {name:?}");
    // SAFETY: the caller vouches for the type.
    unsafe { mem::transmute_copy(&address) }
}

/// The API version of the loaded libfabric.
pub fn version() -> u32 {
    // SAFETY: that is the type of `fi_version`.
    unsafe { function::<extern "C" fn() -> u32>(c"fi_version")() }
}

/// Loads another copy of the same libfabric, lets it find the provider, and unloads it.
pub fn load_and_unload_a_second_copy() {
    type GetInfo = extern "C" fn(u32, usize, usize, u64, usize, *mut usize) -> i32;
    // SAFETY: `dladdr` fills the structure, whose name lasts as long as the library.
    let original = unsafe {
        let mut library: libc::Dl_info = mem::zeroed();
        assert_ne!(libc::dladdr(function(c"fi_version"), &mut library), 0);
        CStr::from_ptr(library.dli_fname).to_str().expect("a path")
    };
    // The loader tells libraries apart by their files.
    let (mut copy, _) = Buffer::in_memfd(PAGE);
    io::copy(&mut File::open(original).expect("libfabric"), &mut copy).expect("copying libfabric");
    let path = CString::new(format!("/proc/self/fd/{}", copy.as_raw_fd())).expect("a path");
    // SAFETY: the two functions have these types, and nothing of the copy is used after `dlclose`.
    unsafe {
        let second = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
        assert!(!second.is_null() && second != handle(), "no second copy");
        let getinfo: GetInfo = mem::transmute(libc::dlsym(second, c"fi_getinfo".as_ptr()));
        let freeinfo: extern "C" fn(usize) =
            mem::transmute(libc::dlsym(second, c"fi_freeinfo".as_ptr()));
        let mut found = 0;
        assert_eq!(getinfo(version(), 0, 0, 0, 0, &mut found), 0);
        freeinfo(found);
        libc::dlclose(second);
        let left = libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        assert!(left.is_null(), "the second copy is still loaded");
    }
}

/// Loads a library that has nothing but its file's `name`.
pub fn load_stand_in(name: &str) {
    let folder = env::temp_dir().join(format!("uet-test-{}", std::process::id()));
    let path = folder.join(name);
    std::fs::create_dir_all(&folder).expect("a folder");
    let mut compiler = Command::new("cc");
    compiler
        .args(["-shared", "-nostdlib", "-xc", "/dev/null", "-o"])
        .arg(&path);
    assert!(compiler.status().expect("cc").success());
    let path = CString::new(path.display().to_string()).expect("a path");
    // SAFETY: the path is a C string, and the library has no code.
    assert!(!unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) }.is_null());
    std::fs::remove_dir_all(folder).expect("removing the library");
}
