//! The envelope of a protected file: a public header, the contents in chunks, and a tag for each chunk.
//!
//! `docs/file-format.md` is the specification.

mod header;
mod secret;

use std::path::Path;
use std::sync::Mutex;
use std::thread;

use aes_gcm::aead::inout::InOutBuf;
use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use bytes::Bytes;
use porcini_tensor::{Buffer, Context, FileBytes, Result, ensure, error};

pub use self::header::{Header, Lock, has_signature};
pub use self::secret::{Purpose, Secret};
use crate::replace::{remove_leftovers, replace_file};

const CHUNK: usize = 1 << 20;
const TAG_LEN: usize = 16;

/// The parts of a file, in order: the header, the contents and the tags.
pub type Envelope = [Vec<u8>; 3];

/// Puts `contents` in an envelope. `header` must be new, and `secret` its own.
pub fn seal(header: &Header, secret: &Secret, mut contents: Vec<u8>) -> Envelope {
    let (head, mut tags) = (header.encode(contents.len()), Vec::new());
    let cipher = cipher(secret, &head);
    for (index, chunk) in contents.chunks_mut(CHUNK).enumerate() {
        let tag = match header.is_encrypted {
            true => cipher.encrypt_inout_detached(&nonce(index).into(), &[], chunk.into()),
            false => cipher.encrypt_inout_detached(&nonce(index).into(), chunk, (&mut [][..]).into()),
        };
        tags.extend(tag.expect("a chunk is short enough"));
    }
    [head, contents, tags]
}

/// Writes an envelope, whole or not at all.
pub fn write(path: &Path, parts: &Envelope) -> Result<()> {
    remove_leftovers(path);
    replace_file(path, |file| Ok(parts.iter().try_for_each(|part| std::io::Write::write_all(file, part))?))
        .at(|| path.display())
}

/// A file in an envelope, of which nothing is yet known to be genuine.
pub struct Sealed {
    /// What it says is needed to open it.
    pub header: Header,
    head: FileBytes,
    contents: FileBytes,
    tags: FileBytes,
}

impl Sealed {
    /// Reads the header, and checks the file's length.
    pub fn new(file: &FileBytes) -> Result<Self> {
        let (header, start, len) = Header::decode(file.bytes())?;
        let (held, needed) = (
            file.bytes().len(),
            start as u128 + u128::from(len) + (u128::from(len.div_ceil(CHUNK as u64)) * TAG_LEN as u128),
        );
        ensure!(
            held as u128 == needed && len > 0,
            "this file is cut short or damaged: it has {held} bytes, but needs {needed}"
        );
        let end = start + len as usize;
        Ok(Self { header, head: file.slice(0..start), contents: file.slice(start..end), tags: file.slice(end..held) })
    }

    /// The contents, once every chunk has proved genuine. They are decrypted into memory, on some threads.
    pub fn open(&self, secret: &Secret, threads: usize) -> Result<FileBytes> {
        let (cipher, len) = (cipher(secret, self.head.bytes()), self.contents.bytes().len());
        let mut plain = Buffer::zeroed(if self.header.is_encrypted { len } else { 0 })?;
        let outputs = plain.chunks_mut(CHUNK).map(Some).chain(std::iter::repeat_with(|| None));
        let pending = Mutex::new(self.tags.bytes().as_chunks::<TAG_LEN>().0.iter().zip(outputs).enumerate());
        let take = || pending.lock().ok()?.next();
        let work = || {
            std::iter::from_fn(take).all(|(index, (&tag, output))| {
                let chunk = self.contents.slice(index * CHUNK..len.min((index + 1) * CHUNK));
                let (nonce, tag) = (nonce(index).into(), tag.into());
                let Some(output) = output else {
                    return cipher.decrypt_inout_detached(&nonce, chunk.bytes(), (&mut [][..]).into(), &tag).is_ok();
                };
                // A copy cannot change between its check and its use, as a mapped file could.
                output.copy_from_slice(chunk.bytes());
                chunk.release_pages();
                cipher.decrypt_inout_detached(&nonce, &[], InOutBuf::from(output), &tag).is_ok()
            })
        };
        let is_genuine = thread::scope(|scope| {
            // If the system refuses a thread, the others do its share.
            let others = (1..threads.min(len / CHUNK)).flat_map(|_| thread::Builder::new().spawn_scoped(scope, work));
            let others = Vec::from_iter(others);
            others.into_iter().fold(work(), |all, other| other.join().unwrap_or(false) & all)
        });
        is_genuine
            .then_some(())
            .ok_or_else(|| error!("this file is damaged, or has been changed since it was protected"))?;
        Ok(if self.header.is_encrypted { Bytes::from_owner(plain).into() } else { self.contents.clone() })
    }
}

/// The whole header, with the length in it, decides the key. So no chunk is genuine in any other file, or in a cut one.
fn cipher(secret: &Secret, head: &[u8]) -> Aes256Gcm {
    Aes256Gcm::new((&*secret.key(Purpose::Contents, head)).into())
}

fn nonce(chunk: usize) -> [u8; 12] {
    *(chunk as u128).to_le_bytes().first_chunk().expect("it has 16 bytes")
}
