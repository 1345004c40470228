//! The outside of the file: a header, three sections, and a checksum of it all.

use std::borrow::Cow;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::thread;

use porcini_tensor::{Buffer, FileBytes, Result, ensure, error};
use twox_hash::XxHash3_64;

use super::schema::Span;

/// The high bit and the line end show a transfer that took the file for text.
const SIGNATURE: [u8; 12] = *b"\x89PORCINI\r\n\x1a\n";
const VERSION: u32 = 2;
const PAGE: usize = 4096;
/// Starting a smaller item on a page would waste over a hundredth of its size.
const MIN_PAGED: usize = 64 * PAGE;
/// The file is hashed in chunks of this size, so that threads can share the work.
const CHUNK: usize = 2 << 20;
const CHECKSUM_LEN: usize = size_of::<u64>();

/// All numbers are little-endian, as every supported CPU's are.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Header {
    signature: [u8; 12],
    version: u32,
    file_len: u64,
    manifest_len: u64,
    tensors_start: u64,
    packed_start: u64,
}

/// Whether these bytes begin as a Porcini file does.
pub fn has_signature(bytes: &[u8]) -> bool {
    bytes.starts_with(&SIGNATURE[..8])
}

/// A file's sections, not yet checked against its checksum.
pub(super) struct Frame {
    file: FileBytes,
    pub(super) manifest: FileBytes,
    pub(super) tensors: FileBytes,
    pub(super) packed: FileBytes,
}

impl Frame {
    pub(super) fn open(file: FileBytes) -> Result<Self> {
        let (file, start) = (file.aligned()?, size_of::<Header>());
        let len = file.bytes().len();
        ensure!(len >= start + CHECKSUM_LEN, "this file is cut short: it has only {len} bytes");
        let header: Header = bytemuck::pod_read_unaligned(&file.bytes()[..start]);
        let Header { version, file_len, .. } = header;
        ensure!(header.signature == SIGNATURE && version > 0, "this file is damaged: its header is wrong");
        ensure!(
            version <= VERSION,
            Unsupported: "this file has format version {version}, and this Porcini reads up to version {VERSION}; upgrade it"
        );
        ensure!(file_len == len as u64, "this file is damaged: it has {len} bytes, but was written with {file_len}");

        let between = |start: u64, end: u64| file.part(start, end.checked_sub(start)?);
        let damaged = || error!("this file is damaged: its sections do not fit in it");
        Ok(Self {
            manifest: file.part(start as u64, header.manifest_len).ok_or_else(damaged)?,
            tensors: between(header.tensors_start, header.packed_start).ok_or_else(damaged)?,
            packed: between(header.packed_start, file_len - CHECKSUM_LEN as u64).ok_or_else(damaged)?,
            file,
        })
    }

    /// Reads every byte. Only the packed weights stay in memory afterwards, and only if they are wanted.
    pub(super) fn verify(&self, threads: usize, wants_packed: bool) -> Result<()> {
        let len = self.file.bytes().len() - CHECKSUM_LEN;
        let kept_from = if wants_packed { len - self.packed.bytes().len() } else { len };
        let (next, sum) = (AtomicUsize::new(0), AtomicU64::new(0));
        let work = || {
            let starts = std::iter::repeat_with(|| next.fetch_add(CHUNK, Ordering::Relaxed));
            for start in starts.take_while(|&start| start < len) {
                let chunk = self.file.slice(start..len.min(start + CHUNK));
                sum.fetch_add(hash(chunk.bytes(), start), Ordering::Relaxed);
                self.file.slice(start.min(kept_from)..kept_from.min(start + CHUNK)).release_pages();
            }
        };
        thread::scope(|scope| {
            // If the system refuses a thread, the others do its share.
            (1..threads.min(len / CHUNK)).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
        let matches = sum.into_inner().to_le_bytes() == self.file.bytes()[len..];
        ensure!(matches, "this file is damaged: its checksum does not match its contents");
        Ok(())
    }
}

/// One chunk's term of the checksum. The seed ties it to its place.
fn hash(chunk: &[u8], start: usize) -> u64 {
    XxHash3_64::oneshot_with_seed(start as u64, chunk)
}

/// A section being laid out.
#[derive(Default)]
pub(super) struct Section<'a> {
    parts: Vec<(usize, Cow<'a, [u8]>)>,
    len: usize,
}

impl<'a> Section<'a> {
    /// Where it starts, if what is before it ends at `offset`.
    fn start(&self, offset: usize) -> usize {
        offset.next_multiple_of(if self.len < MIN_PAGED { Buffer::ALIGN } else { PAGE })
    }

    pub(super) fn add(&mut self, bytes: Cow<'a, [u8]>) -> Span {
        let offset = self.len.next_multiple_of(if bytes.len() < MIN_PAGED { Buffer::ALIGN } else { PAGE });
        let span = Span { offset: offset as u64, len: bytes.len() as u64 };
        self.len = offset + bytes.len();
        self.parts.push((offset, bytes));
        span
    }
}

pub(super) fn write(out: impl Write, manifest: &[u8], tensors: &Section, packed: &Section) -> io::Result<()> {
    let tensors_start = tensors.start(size_of::<Header>() + manifest.len());
    let packed_start = packed.start(tensors_start + tensors.len);
    let header = Header {
        signature: SIGNATURE,
        version: VERSION,
        file_len: (packed_start + packed.len + CHECKSUM_LEN) as u64,
        manifest_len: manifest.len() as u64,
        tensors_start: tensors_start as u64,
        packed_start: packed_start as u64,
    };
    let mut out = Summing { out, chunk: Vec::with_capacity(CHUNK), start: 0, sum: 0 };
    out.put(bytemuck::bytes_of(&header))?;
    out.put(manifest)?;
    for (start, section) in [(tensors_start, tensors), (packed_start, packed)] {
        out.pad_to(start)?;
        for (offset, bytes) in &section.parts {
            out.pad_to(start + offset)?;
            out.put(bytes)?;
        }
    }
    out.finish()
}

/// Writes a chunk at a time, and ends with the checksum.
struct Summing<W> {
    out: W,
    chunk: Vec<u8>,
    start: usize,
    sum: u64,
}

impl<W: Write> Summing<W> {
    fn put(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while let Some((last, rest)) = bytes.split_at_checked(CHUNK - self.chunk.len()) {
            self.chunk.extend_from_slice(last);
            self.end_chunk()?;
            bytes = rest;
        }
        self.chunk.extend_from_slice(bytes);
        Ok(())
    }

    fn pad_to(&mut self, offset: usize) -> io::Result<()> {
        self.put(&[0; PAGE][..offset - self.start - self.chunk.len()])
    }

    fn end_chunk(&mut self) -> io::Result<()> {
        self.out.write_all(&self.chunk)?;
        self.sum = self.sum.wrapping_add(hash(&self.chunk, self.start));
        self.start += self.chunk.len();
        self.chunk.clear();
        Ok(())
    }

    fn finish(mut self) -> io::Result<()> {
        if !self.chunk.is_empty() {
            self.end_chunk()?;
        }
        self.out.write_all(&self.sum.to_le_bytes())
    }
}
