//! The few calls of the CUDA driver that staging needs, loaded when first wanted.

use std::ffi::{c_int, c_uint, c_void};
use std::io;
use std::sync::OnceLock;

use libloading::Library;

/// A `CUcontext` or a `CUstream`.
type Handle = usize;

const POINTER_ATTRIBUTE_CONTEXT: c_int = 1;
const POINTER_ATTRIBUTE_SYNC_MEMOPS: c_int = 6;
const POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_int = 9;
const CONTEXT_SYNC_MEMOPS: c_uint = 0x80;
/// Work on such a stream does not wait for the application's kernels, which may be waiting for us.
const STREAM_NON_BLOCKING: c_uint = 1;

/// Declares the driver's calls, as methods that turn a `CUresult` into an error that names them.
/// A call that the driver is too old for fails in the same way.
macro_rules! calls {
    ($($method:ident = $symbol:literal ($($argument:ident: $type:ty),+);)+) => {
        pub struct Driver {
            $($method: Option<unsafe extern "C" fn($($type),+) -> c_int>,)+
            _library: Library,
        }

        impl Driver {
            fn load() -> Result<Self, libloading::Error> {
                // SAFETY: this is NVIDIA's driver, whose symbols have the types given here.
                unsafe {
                    let library = Library::new("libcuda.so.1")?;
                    Ok(Self {
                        $($method: library.get($symbol).ok().map(|call| *call),)+
                        _library: library,
                    })
                }
            }

            $(unsafe fn $method(&self, $($argument: $type),+) -> io::Result<()> {
                let lacking = || io::Error::other(concat!("libcuda.so.1 has no ", $symbol));
                let call = self.$method.ok_or_else(lacking)?;
                // SAFETY: the caller keeps the driver's contract for this call.
                match unsafe { call($($argument),+) } {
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
    set_pointer_attribute = "cuPointerSetAttribute"(value: *const c_uint, attribute: c_int, address: u64);
    device = "cuDeviceGet"(out: *mut c_int, ordinal: c_int);
    retain_primary = "cuDevicePrimaryCtxRetain"(out: *mut Handle, device: c_int);
    release_primary = "cuDevicePrimaryCtxRelease_v2"(device: c_int);
    push_context = "cuCtxPushCurrent_v2"(context: Handle);
    pop_context = "cuCtxPopCurrent_v2"(out: *mut Handle);
    context_id = "cuCtxGetId"(context: Handle, out: *mut u64);
    context_flags = "cuCtxGetFlags"(out: *mut c_uint);
    set_context_flags = "cuCtxSetFlags"(flags: c_uint);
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

    /// A handle is used again once its context has been reset or destroyed, but an ID never is.
    /// None for a context that has gone, and before CUDA 12.
    fn id_of(&self, context: Handle) -> Option<u64> {
        let mut id = 0;
        // SAFETY: the driver checks the handle, and the result is writable.
        unsafe { self.context_id(context, &mut id) }
            .ok()
            .map(|()| id)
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
            context_id: self.id_of(context),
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
    context_id: Option<u64>,
    handle: Handle,
}

impl Stream {
    pub fn serves(&self, owner: Owner) -> bool {
        self.owner == owner && self.is_alive()
    }

    /// A stream ends with its context.
    fn is_alive(&self) -> bool {
        self.driver.id_of(self.context) == self.context_id
    }

    /// `cudaMemcpy` may return while its bytes are still on their way to the device, and this
    /// stream does not wait for them. This makes such a call wait, for the allocation at `address`.
    pub fn make_copies_synchronous(&self, address: u64) -> io::Result<()> {
        let (driver, mut flags) = (self.driver, 0);
        // SAFETY: the attribute is an integer, and the result is writable.
        self.in_context(|| unsafe {
            // Memory from a pool or a virtual mapping has no such attribute, so all get it.
            (driver.set_pointer_attribute(&1, POINTER_ATTRIBUTE_SYNC_MEMOPS, address)).or_else(
                |_| {
                    driver.context_flags(&mut flags)?;
                    driver.set_context_flags(flags | CONTEXT_SYNC_MEMOPS)
                },
            )
        })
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
            if self.handle != 0 && self.is_alive() {
                let _ = self.in_context(|| self.driver.destroy_stream(self.handle));
            }
            if let Owner::Device(device) = self.owner {
                let _ = self.driver.release_primary(device);
            }
        }
    }
}
