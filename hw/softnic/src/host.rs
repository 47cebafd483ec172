//! How the NIC reaches the process behind a function.

use uet_regmap::descriptor::Segment;
use uet_regmap::ids::{JobId, Vector};
use uet_ses::{ElementUpdate, Fault};
use uet_sys::UserMemory;
use uet_sys::shared_memory::Window;

/// What a bus does for one function. Addresses come from descriptors, and so may be anything.
pub trait Host: Send {
    /// Maps a ring or table that starts on a page, if the driver allocated one there.
    fn map(&self, address: u64, len: usize) -> Option<Window>;

    /// The segment, if it lies in this process, where the kernel can copy packets to and from it.
    fn user_memory(&self, _at: &Segment) -> Option<UserMemory> {
        None
    }

    /// The same for a buffer that the process posted, and so promised to keep.
    fn posted_memory(&self, at: &Segment) -> Option<UserMemory> {
        self.user_memory(at)
    }

    /// Copies from `at`, which is as long as `into` and may be unmapped.
    fn read(&self, at: &Segment, into: &mut [u8]) -> Result<(), Fault>;

    /// Copies, in order, into memory that may be unmapped or read-only.
    fn write(&self, pieces: &[(Segment, &[u8])]) -> Result<(), Fault>;

    /// Copies into a buffer that the process posted, and so promised to keep.
    fn write_posted(&self, at: &Segment, from: &[u8]) -> Result<(), Fault> {
        self.write(&[(*at, from)])
    }

    /// See [`uet_ses::HostAccess::update_shared`].
    fn update_shared(&self, _at: &Segment, _size: usize, _change: ElementUpdate<'_>) -> usize {
        0
    }

    fn interrupt(&self, vector: Vector);

    /// Whether the process has been granted a job ID.
    fn may_use(&self, job: JobId) -> bool;
}
