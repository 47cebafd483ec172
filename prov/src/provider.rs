//! The library's entry point, and the way back to the libfabric that loaded it.

use std::cell::UnsafeCell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use std::{iter, panic};

use libfabric_sys::*;

use crate::{fabric, info, settings, statistics};

type Provider = *const fi_provider;
type Text = *const c_char;
type LogEnabled = unsafe extern "C" fn(Provider, fi_log_level, fi_log_subsys) -> c_int;
type Log = unsafe extern "C" fn(Provider, fi_log_level, fi_log_subsys, Text, c_int, Text, ...);
type ParamDefine = unsafe extern "C" fn(Provider, Text, fi_param_type, Text, ...) -> c_int;

pub const NAME: &CStr = c"uet";

/// One load of the provider. A process can hold several copies of libfabric, and each writes to
/// the `fi_provider` that it was given, even after `cleanup`; so these are never freed.
struct Registration {
    provider: UnsafeCell<fi_provider>,
    log: Option<(LogEnabled, Log)>,
    /// Where its libfabric is mapped, if that is known.
    core: Option<usize>,
    /// Cleared by `cleanup`, after which its libfabric may be unmapped.
    is_loaded: AtomicBool,
    earlier: *mut Registration,
}

static LATEST: AtomicPtr<Registration> = AtomicPtr::new(ptr::null_mut());

/// The registrations that have not been cleaned up, newest first.
fn loaded() -> impl Iterator<Item = &'static Registration> {
    // SAFETY: registrations are never freed.
    let follow = |pointer: *mut Registration| unsafe { pointer.as_ref() };
    iter::successors(follow(LATEST.load(Ordering::Acquire)), move |it| {
        follow(it.earlier)
    })
    .filter(|registration| registration.is_loaded.load(Ordering::SeqCst))
}

pub fn provider_version() -> u32 {
    let number = |text: &str| text.parse().unwrap_or(0);
    version(
        number(env!("CARGO_PKG_VERSION_MAJOR")),
        number(env!("CARGO_PKG_VERSION_MINOR")),
    )
}

#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    crate::abi::with_host_state_saved(|| panic::catch_unwind(register)).unwrap_or(ptr::null_mut())
}

fn register() -> *mut fi_provider {
    // This library has its own copy of the Rust runtime, so the hook affects nobody else.
    panic::set_hook(Box::new(|info| log!(FI_LOG_WARN, "internal error: {info}")));
    let caller = calling_library();
    let core = caller.and_then(Core::open);
    let registration = Box::into_raw(Box::new(Registration {
        provider: UnsafeCell::new(fi_provider {
            version: provider_version(),
            // libfabric skips a provider whose number is below the application's request.
            fi_version: version(2, 0xFFFF),
            context: fi_context::default(),
            name: NAME.as_ptr(),
            getinfo: Some(info::getinfo),
            fabric: Some(fabric::open),
            cleanup: Some(cleanup),
        }),
        log: core.as_ref().and_then(Core::log_functions),
        core: caller.map(|library| library.dli_fbase.addr()),
        is_loaded: AtomicBool::new(true),
        earlier: ptr::null_mut(),
    }));
    // Each copy of libfabric has a lock of its own, so two may be here at once.
    let _ = LATEST.fetch_update(Ordering::AcqRel, Ordering::Acquire, |earlier| {
        // SAFETY: no other thread sees the registration until this succeeds.
        unsafe { (*registration).earlier = earlier };
        Some(registration)
    });
    // SAFETY: it is never freed.
    let provider = unsafe { (*registration).provider.get() };
    if let Some(core) = core {
        core.define_settings(provider);
    }
    provider
}

/// Each libfabric calls this as it is unloaded, or at exit. Only the last ends the NICs.
extern "C" fn cleanup() {
    // A panic has been logged, and there is no caller to tell.
    let _ = panic::catch_unwind(|| {
        crate::abi::with_host_state_saved(|| {
            unregister(calling_library().map(|library| library.dli_fbase.addr()));
            if loaded().next().is_none() {
                uet_bus::flush_at_exit();
                statistics::report_open_domains();
            }
        });
    });
}

/// A libfabric that finds the provider twice turns the later one down at once.
fn unregister(core: Option<usize>) {
    let unload = |registration: &Registration| registration.is_loaded.swap(false, Ordering::SeqCst);
    if !loaded()
        .filter(|registration| registration.core == core)
        .any(unload)
    {
        // Any of them may be the one that goes, and none must be called after that.
        loaded().for_each(|registration| _ = unload(registration));
    }
}

/// libfabric's log.
pub struct Logger {
    provider: Provider,
    functions: (LogEnabled, Log),
}

/// The log of the oldest libfabric, which is the least likely to be unloaded meanwhile.
pub fn logger() -> Option<Logger> {
    let registration = loaded().last()?;
    Some(Logger {
        provider: registration.provider.get(),
        functions: registration.log?,
    })
}

impl Logger {
    pub fn enabled(&self, level: fi_log_level, subsystem: fi_log_subsys) -> bool {
        // SAFETY: this is `fi_log_enabled` of a libfabric that is loaded.
        unsafe { self.functions.0(self.provider, level, subsystem) != 0 }
    }

    pub fn write(
        &self,
        level: fi_log_level,
        subsystem: fi_log_subsys,
        place: &CStr,
        line: c_int,
        text: &CStr,
    ) {
        let (place, format, text) = (place.as_ptr(), c"%s\n".as_ptr(), text.as_ptr());
        // SAFETY: this is `fi_log` of a libfabric that is loaded, and the format fits its argument.
        unsafe { self.functions.1(self.provider, level, subsystem, place, line, format, text) }
    }
}

/// The first library on the call stack that is not this one.
fn calling_library() -> Option<libc::Dl_info> {
    let mut frames = [ptr::null_mut(); 32];
    // SAFETY: `frames` has room for that many addresses.
    let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    let own = library_at(cleanup as *mut c_void)?.dli_fbase;
    (frames.iter().take(depth as usize))
        .filter_map(|&frame| library_at(frame))
        // A sanitizer's wrapper of `backtrace` comes before our own frames.
        .skip_while(|library| library.dli_fbase != own)
        .find(|library| library.dli_fbase != own)
}

/// The copy of libfabric that is running `fi_prov_ini`.
struct Core(NonNull<c_void>);

impl Core {
    fn open(caller: libc::Dl_info) -> Option<Self> {
        // SAFETY: the name comes from `dladdr`, and RTLD_NOLOAD runs no code.
        let handle = unsafe { libc::dlopen(caller.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        NonNull::new(handle).map(Self)
    }

    fn symbol(&self, name: &CStr) -> Option<*mut c_void> {
        // SAFETY: the handle is open and both strings end in NUL.
        let found = unsafe { libc::dlvsym(self.0.as_ptr(), name.as_ptr(), c"FABRIC_1.0".as_ptr()) };
        (!found.is_null()).then_some(found)
    }

    fn log_functions(&self) -> Option<(LogEnabled, Log)> {
        let (enabled, log) = (self.symbol(c"fi_log_enabled")?, self.symbol(c"fi_log")?);
        // SAFETY: those symbols have these types in every release.
        unsafe {
            let enabled = mem::transmute::<*mut c_void, LogEnabled>(enabled);
            Some((enabled, mem::transmute::<*mut c_void, Log>(log)))
        }
    }

    /// Lists the settings for `fi_info -e`.
    fn define_settings(&self, provider: Provider) {
        let Some(define) = self.symbol(c"fi_param_define") else {
            return;
        };
        // SAFETY: that symbol has this type in every release.
        let define = unsafe { mem::transmute::<*mut c_void, ParamDefine>(define) };
        for (name, help) in settings::HELP {
            let (name, format, help) = (name.as_ptr(), c"%s".as_ptr(), help.as_ptr());
            // SAFETY: the provider outlives libfabric, and the format fits its argument.
            unsafe { define(provider, name, FI_PARAM_STRING, format, help) };
        }
    }
}

impl Drop for Core {
    /// A handle that stayed open would keep libfabric from unloading.
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}

fn library_at(address: *mut c_void) -> Option<libc::Dl_info> {
    let mut library = MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and fills `library` when it succeeds.
    unsafe { (libc::dladdr(address, library.as_mut_ptr()) != 0).then(|| library.assume_init()) }
}
