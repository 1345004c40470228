//! Owned memory for tensors and arenas.

use std::alloc::{self, Layout};
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, Weak};

use crate::{Result, error};

/// Initialised bytes that start on a cache line. Running out of memory is an error here, never an abort.
pub struct Buffer {
    allocation: NonNull<u8>,
    layout: Layout,
    start: usize,
    len: usize,
    /// Where the memory goes when this is dropped.
    recycler: Weak<Mutex<Option<Buffer>>>,
}

/// Keeps the last of its buffers to be dropped, so that the next need be neither zeroed nor faulted in.
///
/// Its lock is never waited for, since after a fork the holder may be gone.
#[derive(Default)]
pub struct Recycler(Arc<Mutex<Option<Buffer>>>);

impl Recycler {
    /// Below this, the allocator is as quick.
    const MIN_LEN: usize = 4 << 10;

    /// `len` bytes, which are zeros or what an earlier one of its buffers held.
    pub fn buffer(&self, len: usize) -> Result<Buffer> {
        if len < Self::MIN_LEN {
            return Buffer::zeroed(len);
        }
        let kept = self.0.try_lock().ok().and_then(|mut kept| kept.take());
        let fitting = kept.filter(|kept| (len..=len.saturating_mul(2)).contains(&(kept.layout.size() - Buffer::ALIGN)));
        let mut buffer = fitting.map_or_else(|| Buffer::zeroed(len), Ok)?;
        (buffer.len, buffer.recycler) = (len, Arc::downgrade(&self.0));
        Ok(buffer)
    }
}

// SAFETY: a buffer owns its allocation alone, as a `Box<[u8]>` does.
unsafe impl Send for Buffer {}
// SAFETY: a shared buffer gives out only shared slices.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// The alignment of the first byte.
    pub const ALIGN: usize = 64;

    /// Allocates `len` zero bytes.
    pub fn zeroed(len: usize) -> Result<Self> {
        let out_of_memory = || error!(Limit: "out of memory for {len} bytes");
        // Aligning by hand keeps the allocator on `calloc`, which gets large blocks already zeroed from the system.
        let layout = Layout::array::<u8>(len.saturating_add(Self::ALIGN)).map_err(|_| out_of_memory())?;
        // SAFETY: the layout's size is at least `ALIGN`, so it is not zero.
        let allocation = NonNull::new(unsafe { alloc::alloc_zeroed(layout) }).ok_or_else(out_of_memory)?;
        let start = allocation.addr().get().wrapping_neg() % Self::ALIGN;
        let mut buffer = Self { allocation, layout, start, len, recycler: Weak::new() };
        prefer_huge_pages(&mut buffer);
        Ok(buffer)
    }

    /// Allocates a copy of `bytes`.
    pub fn copy_of(bytes: &[u8]) -> Result<Self> {
        let mut buffer = Self::zeroed(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }
}

/// One huge page costs one fault and one TLB entry where small pages cost 512.
#[cfg(target_os = "linux")]
fn prefer_huge_pages(bytes: &mut [u8]) {
    const HUGE_PAGE: usize = 2 << 20;
    let lead = bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let whole = bytes.len().saturating_sub(lead) / HUGE_PAGE * HUGE_PAGE;
    if whole > 0 {
        // SAFETY: the range lies inside `bytes`, and this advice does not change its contents.
        unsafe { libc::madvise(bytes[lead..].as_mut_ptr().cast(), whole, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
fn prefer_huge_pages(_: &mut [u8]) {}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: `start + len` is within the allocation, which was zeroed and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.allocation.as_ptr().add(self.start), self.len) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and `&mut self` rules out any other slice.
        unsafe { std::slice::from_raw_parts_mut(self.allocation.as_ptr().add(self.start), self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(recycler) = self.recycler.upgrade()
            && let Ok(mut kept) = recycler.try_lock()
        {
            *kept = Some(Self { recycler: Weak::new(), ..*self });
            return;
        }
        // SAFETY: `zeroed` made this allocation with this layout.
        unsafe { alloc::dealloc(self.allocation.as_ptr(), self.layout) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_dropped_buffer_of_about_the_right_size_is_used_again() {
        let (recycler, len) = (Recycler::default(), 4 * Recycler::MIN_LEN);
        let marked = |len, mark| {
            let mut buffer = recycler.buffer(len).unwrap();
            assert_eq!(buffer.len(), len);
            (std::mem::replace(&mut buffer[0], mark), buffer)
        };
        let (_, live) = marked(len, 1);
        assert_eq!(marked(len, 2).0, 0);
        assert_eq!(marked(len - 1, 3).0, 2);
        assert_eq!(marked(len, 4).0, 3);
        assert_eq!(marked(len + 1, 5).0, 0);
        assert_eq!(marked(len / 3, 6).0, 0);
        drop(recycler);
        assert_eq!(live[0], 1);
    }
}
