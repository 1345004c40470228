//! Aligned memory for packed weights and scratch.

use std::alloc::{Layout, handle_alloc_error};
use std::fmt;
use std::ops::{Deref, DerefMut};

use memmap2::MmapMut;

const CACHE_LINE: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Zeroed bytes that start on a 64-byte boundary, and lie on huge pages when they are many.
pub struct AlignedBuffer {
    memory: Memory,
    start: usize,
    len: usize,
}

enum Memory {
    Heap(Vec<u8>),
    Mapped(MmapMut),
}

impl AlignedBuffer {
    /// Allocates `len` bytes. Like `Vec`, it aborts when there is no memory.
    pub fn zeroed(len: usize) -> Self {
        if len < HUGE_PAGE {
            let bytes = vec![0; len + CACHE_LINE];
            return Self { start: bytes.as_ptr().align_offset(CACHE_LINE), len, memory: Memory::Heap(bytes) };
        }
        let layout = Layout::array::<u8>(len.saturating_add(HUGE_PAGE)).expect("the buffer fits the address space");
        let map = MmapMut::map_anon(layout.size()).unwrap_or_else(|_| handle_alloc_error(layout));
        let start = map.as_ptr().align_offset(HUGE_PAGE);
        // Only whole huge pages, since a partly used one would waste its rest. The system is free to refuse.
        #[cfg(target_os = "linux")]
        let _ = map.advise_range(memmap2::Advice::HugePage, start, len - len % HUGE_PAGE);
        Self { start, len, memory: Memory::Mapped(map) }
    }

    pub(crate) fn floats(&self) -> &[f32] {
        bytemuck::cast_slice(self)
    }
}

impl Deref for AlignedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let bytes: &[u8] = match &self.memory {
            Memory::Heap(bytes) => bytes,
            Memory::Mapped(map) => map,
        };
        &bytes[self.start..][..self.len]
    }
}

impl AsRef<[u8]> for AlignedBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl DerefMut for AlignedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        let bytes: &mut [u8] = match &mut self.memory {
            Memory::Heap(bytes) => bytes,
            Memory::Mapped(map) => map,
        };
        &mut bytes[self.start..][..self.len]
    }
}

impl fmt::Debug for AlignedBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AlignedBuffer").field("len", &self.len).finish_non_exhaustive()
    }
}
