//! The few calls of the CUDA driver that staging needs, loaded when first wanted.

use std::ffi::{c_int, c_uint, c_void};
use std::io;
use std::sync::OnceLock;

use libloading::Library;

/// A `CUcontext` or a `CUstream`.
type Handle = usize;

const POINTER_ATTRIBUTE_CONTEXT: c_int = 1;
const POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
/// Work on such a stream does not wait for the application's kernels, which may be waiting for us.
const STREAM_NON_BLOCKING: c_uint = 1;

/// Declares the driver's calls, as methods that turn a `CUresult` into an error that names them.
macro_rules! calls {
    ($($method:ident = $symbol:literal ($($argument:ident: $type:ty),+);)+) => {
        pub struct Driver {
            $($method: unsafe extern "C" fn($($type),+) -> c_int,)+
            _library: Library,
        }

        impl Driver {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: this is NVIDIA's driver, whose symbols have the types given here.
                unsafe {
                    let library = Library::new("libcuda.so.1")?;
                    Ok(Self { $($method: *library.get($symbol)?,)+ _library: library })
                }
            }

            $(unsafe fn $method(&self, $($argument: $type),+) -> io::Result<()> {
                // SAFETY: the caller keeps the driver's contract for this call.
                match unsafe { (self.$method)($($argument),+) } {
                    0 => Ok(()),
                    code => Err(io::Error::other(format!("{} returned {code}", $symbol))),
                }
            })+
        }
    };
}

calls! {
    init = "cuInit"(flags: c_uint);
    pointer_attribute = "cuPointerGetAttribute"(out: *mut c_void, attribute: c_int, address: u64);
    device = "cuDeviceGet"(out: *mut c_int, ordinal: c_int);
    retain_primary = "cuDevicePrimaryCtxRetain"(out: *mut Handle, device: c_int);
    release_primary = "cuDevicePrimaryCtxRelease_v2"(device: c_int);
    push_context = "cuCtxPushCurrent_v2"(context: Handle);
    pop_context = "cuCtxPopCurrent_v2"(out: *mut Handle);
    create_stream = "cuStreamCreate"(out: *mut Handle, flags: c_uint);
    destroy_stream = "cuStreamDestroy_v2"(stream: Handle);
    synchronize = "cuStreamSynchronize"(stream: Handle);
    to_host = "cuMemcpyDtoHAsync_v2"(to: *mut u8, from: u64, len: usize, stream: Handle);
    to_device = "cuMemcpyHtoDAsync_v2"(to: u64, from: *const u8, len: usize, stream: Handle);
}

/// Where a pointer is valid. One opened from an IPC handle belongs to the context that opened it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    Context(Handle),
    /// Memory from a pool or a virtual mapping has no context, so the device's primary one serves.
    Device(c_int),
}

impl Driver {
    pub fn get() -> Result<&'static Self, &'static str> {
        static DRIVER: OnceLock<Result<Driver, String>> = OnceLock::new();
        let load = || {
            let driver =
                Self::load().map_err(|cause| format!("cannot load libcuda.so.1: {cause}"))?;
            // SAFETY: it takes no pointer.
            unsafe { driver.init(0) }.map_err(|cause| cause.to_string())?;
            Ok(driver)
        };
        DRIVER.get_or_init(load).as_ref().map_err(String::as_str)
    }

    pub fn owner(&self, address: u64) -> io::Result<Owner> {
        let (mut context, mut ordinal, mut device): (Handle, c_int, c_int) = (0, 0, 0);
        // SAFETY: each result has the type of its attribute.
        unsafe {
            self.pointer_attribute(
                (&raw mut context).cast(),
                POINTER_ATTRIBUTE_CONTEXT,
                address,
            )?;
            if context != 0 {
                return Ok(Owner::Context(context));
            }
            self.pointer_attribute(
                (&raw mut ordinal).cast(),
                POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                address,
            )?;
            self.device(&mut device, ordinal)?;
        }
        Ok(Owner::Device(device))
    }

    pub fn stream(&'static self, owner: Owner) -> io::Result<Stream> {
        let (mut context, mut handle) = (0, 0);
        match owner {
            Owner::Context(own) => context = own,
            // SAFETY: the result is writable.
            Owner::Device(device) => unsafe { self.retain_primary(&mut context, device) }?,
        }
        let mut stream = Stream {
            driver: self,
            owner,
            context,
            handle,
        };
        // SAFETY: the result is writable.
        stream.in_context(|| unsafe { self.create_stream(&mut handle, STREAM_NON_BLOCKING) })?;
        stream.handle = handle;
        Ok(stream)
    }
}

/// The provider's own stream in one context. Any thread may use it.
pub struct Stream {
    driver: &'static Driver,
    owner: Owner,
    context: Handle,
    handle: Handle,
}

impl Stream {
    pub fn owner(&self) -> Owner {
        self.owner
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> io::Result<()> {
        // SAFETY: the copy has ended before `into` is given back.
        self.in_context(|| unsafe {
            self.driver
                .to_host(into.as_mut_ptr(), address, into.len(), self.handle)?;
            self.driver.synchronize(self.handle)
        })
    }

    pub fn write(&self, address: u64, from: &[u8]) -> io::Result<()> {
        // SAFETY: the copy has ended before `from` is given back.
        self.in_context(|| unsafe {
            self.driver
                .to_device(address, from.as_ptr(), from.len(), self.handle)?;
            self.driver.synchronize(self.handle)
        })
    }

    /// Leaves the thread's current context as it was, since the thread is the application's.
    fn in_context(&self, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        // SAFETY: the driver checks the handle, and the result is writable.
        unsafe {
            self.driver.push_context(self.context)?;
            work().and(self.driver.pop_context(&mut 0))
        }
    }
}

impl Drop for Stream {
    /// These fail only if the application has destroyed the context, and our stream with it.
    fn drop(&mut self) {
        // SAFETY: the stream and the hold on the primary context are ours, and are not used again.
        unsafe {
            if self.handle != 0 {
                let _ = self.in_context(|| self.driver.destroy_stream(self.handle));
            }
            if let Owner::Device(device) = self.owner {
                let _ = self.driver.release_primary(device);
            }
        }
    }
}
