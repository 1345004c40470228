//! The contents of a file, which tensors can share without copying.

use std::fs::{File, Metadata};
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;

use crate::{Buffer, DType, Result, Tensor, ensure};

/// A model file's bytes, mapped or in memory.
#[derive(Clone, Default)]
pub struct FileBytes {
    bytes: Bytes,
    mapped: Option<Arc<Origin>>,
}

/// A file as it was when it was mapped.
pub(crate) struct Origin {
    path: PathBuf,
    metadata: Metadata,
}

impl Origin {
    /// Refuses a file that has been rewritten in place, whose pages would now be other bytes, or a crash.
    pub(crate) fn check(&self) -> Result<()> {
        #[cfg(unix)]
        if let Ok(now) = self.path.metadata() {
            use std::os::unix::fs::MetadataExt;
            let [(file, contents), (old_file, old_contents)] =
                [&now, &self.metadata].map(|it| ((it.dev(), it.ino()), (it.len(), it.modified().ok())));
            ensure!(file != old_file || contents == old_contents, Io: "{} has been rewritten since the model was loaded; load it again", self.path.display());
        }
        Ok(())
    }
}

impl FileBytes {
    /// Smaller files are read, which is as quick, and leaves the model with no tie to the file.
    const MAP_FROM: u64 = 4 << 20;

    /// Opens a file. A large one is mapped, and must not be rewritten in place while its tensors are being read.
    pub fn open(path: &Path) -> Result<Self> {
        let mut file = File::open(path)?;
        let metadata = file.metadata()?;
        if metadata.len() < Self::MAP_FROM {
            let mut contents = Vec::new();
            file.read_to_end(&mut contents)?;
            return Ok(contents.into());
        }
        // SAFETY: the mapping is read-only, and the documented contract is that the file does not change under it.
        let mapping = unsafe { memmap2::Mmap::map(&file) }?;
        let origin = Origin { path: std::path::absolute(path)?, metadata };
        Ok(Self { bytes: Bytes::from_owner(mapping), mapped: Some(Arc::new(origin)) })
    }

    /// Refuses a mapped file that has been rewritten in place since it was opened.
    pub fn check_unchanged(&self) -> Result<()> {
        self.mapped.as_ref().map_or(Ok(()), |origin| origin.check())
    }

    /// The contents.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The same contents, copied unless they start on a cache line.
    pub fn aligned(self) -> Result<Self> {
        if self.bytes.as_ptr().addr().is_multiple_of(Buffer::ALIGN) {
            return Ok(self);
        }
        Ok(Self { bytes: Bytes::from_owner(Buffer::copy_of(&self.bytes)?), mapped: None })
    }

    /// Some of the contents, which must lie inside them.
    pub fn slice(&self, range: Range<usize>) -> Self {
        Self { bytes: self.bytes.slice(range), mapped: self.mapped.clone() }
    }

    /// The `len` bytes at `offset`, if there are such.
    pub fn part(&self, offset: u64, len: u64) -> Option<Self> {
        let end = offset.checked_add(len).filter(|&end| end <= self.bytes.len() as u64)?;
        Some(self.slice(offset as usize..end as usize))
    }

    /// Lets the system take back the pages, if they are mapped. They return when they are read again.
    pub fn release_pages(&self) {
        if self.mapped.is_some() {
            // SAFETY: `open` made this read-only mapping.
            unsafe { release_pages(&self.bytes) };
        }
    }

    /// A tensor over `part`, which is usually a slice of the contents.
    pub fn tensor(&self, dtype: DType, shape: &[usize], part: Bytes) -> Result<Tensor> {
        match self.mapped.clone().filter(|_| self.bytes.as_ptr_range().contains(&part.as_ptr())) {
            Some(origin) => origin.check().and_then(|()| Tensor::from_mapped(dtype, shape, part, origin)),
            None => Tensor::from_bytes(dtype, shape, part),
        }
    }
}

impl From<Vec<u8>> for FileBytes {
    fn from(contents: Vec<u8>) -> Self {
        Self { bytes: contents.into(), mapped: None }
    }
}

/// Drops the whole pages of `bytes` from this process's resident memory.
///
/// # Safety
/// `bytes` must lie in a read-only mapping of a file, whose pages are read again when they are next touched.
#[cfg_attr(not(unix), allow(unused_variables))]
pub(crate) unsafe fn release_pages(bytes: &[u8]) {
    #[cfg(unix)]
    {
        // A multiple of every common page size.
        const PAGE: usize = 64 << 10;
        let lead = bytes.as_ptr().addr().wrapping_neg() % PAGE;
        let whole = bytes.len().saturating_sub(lead) / PAGE * PAGE;
        if whole > 0 {
            // SAFETY: the range is inside `bytes`, and the caller promises that its contents will come back.
            unsafe { libc::madvise(bytes[lead..].as_ptr().cast_mut().cast(), whole, libc::MADV_DONTNEED) };
        }
    }
}

impl From<Bytes> for FileBytes {
    fn from(bytes: Bytes) -> Self {
        Self { bytes, mapped: None }
    }
}
