//! Memory for what a kernel needs only during one call and cannot size beforehand: packed forms of weights that change
//! from run to run. Using it again spares the page faults, and finds it still in the cache.

use std::sync::{Arc, Mutex};

use crate::AlignedBuffer;

/// Buffers that are not in use. There are never more than have been lent at once.
#[derive(Clone, Debug, Default)]
pub(crate) struct Spares(Arc<Mutex<Vec<AlignedBuffer>>>);

/// Bytes that hold anything to begin with, and go back when dropped.
pub(crate) struct Loan {
    buffer: Option<AlignedBuffer>,
    len: usize,
    lender: Option<Spares>,
}

impl Spares {
    /// The lock is never waited for, since after a fork its holder may be gone.
    pub(crate) fn lend(&self, len: usize) -> Loan {
        let spare = self.0.try_lock().ok().filter(|_| len > 0).and_then(|mut spares| {
            spares.sort_unstable_by_key(|buffer| buffer.len());
            let index = spares.iter().position(|buffer| buffer.len() >= len).or(spares.len().checked_sub(1))?;
            Some(spares.remove(index)).filter(|buffer| buffer.len() >= len)
        });
        let buffer = spare.or_else(|| (len > 0).then(|| AlignedBuffer::zeroed(len)));
        Loan { buffer, len, lender: Some(self.clone()) }
    }
}

impl Loan {
    /// Memory that is freed when dropped.
    pub(crate) fn kept(len: usize) -> Self {
        Self { buffer: Some(AlignedBuffer::zeroed(len)), len, lender: None }
    }

    pub(crate) fn floats_mut(&mut self) -> &mut [f32] {
        self.buffer.as_mut().map_or(&mut [], |buffer| bytemuck::cast_slice_mut(&mut buffer[..self.len]))
    }
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.buffer.as_ref().map_or(bytemuck::cast_slice::<f32, u8>(&[]), |buffer| &buffer[..self.len])
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        if let Some(Ok(mut spares)) = self.lender.as_ref().map(|lender| lender.0.try_lock()) {
            spares.extend(self.buffer.take());
        }
    }
}
