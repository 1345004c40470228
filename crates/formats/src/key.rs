//! The secret that opens an encrypted file.

use std::fmt;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use porcini_tensor::{Context, Result, ensure, error};
use zeroize::Zeroizing;

pub(crate) type Bytes32 = Zeroizing<[u8; Key::LEN]>;

/// The key of an encrypted file. It is wiped when dropped, and never printed.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(Zeroizing<Vec<u8>>);

impl Key {
    /// The bytes of a key that Porcini encrypts with.
    pub const LEN: usize = 32;

    /// Makes a random key, and writes it in hexadecimal to a new file that only its owner can read.
    pub fn generate(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut key) = (path.as_ref(), Self::new(Vec::with_capacity(2 * Self::LEN + 1)));
        random()?.iter().try_for_each(|byte| write!(key.0, "{byte:02x}"))?;
        key.0.push(b'\n');
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.write(true).create_new(true).open(path).at(|| path.display())?;
        // Part of a key would stand in the way of the next try.
        let written = file.write_all(&key.0).and_then(|()| file.sync_all());
        written.inspect_err(|_| drop(std::fs::remove_file(path))).at(|| path.display())?;
        Ok(key)
    }

    /// The key's bytes, or their hexadecimal digits. A line end after either does no harm.
    pub fn new(bytes: impl Into<Vec<u8>>) -> Self {
        Self(Zeroizing::new(bytes.into()))
    }

    /// The key that a file or a pipe holds.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        const MAX_LEN: usize = 1024;
        // A buffer that grew would leave copies behind.
        let (path, mut key) = (path.as_ref(), Self::new(Vec::with_capacity(2 * MAX_LEN)));
        File::open(path).and_then(|file| file.take(MAX_LEN as u64).read_to_end(&mut key.0)).at(|| path.display())?;
        ensure!(key.0.len() < MAX_LEN, "{}: this file is too long to be a key", path.display());
        Ok(key)
    }

    /// As a passphrase, without what an editor puts around a line.
    pub(crate) fn line(&self) -> &[u8] {
        let text = self.0.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.0);
        &text[..text.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1)]
    }

    /// What it may stand for, in the order to try. Only the file can tell: 32 hexadecimal digits are also 32 bytes.
    pub(crate) fn readings(&self) -> impl Iterator<Item = Zeroizing<Vec<u8>>> {
        let line = self.0.strip_suffix(b"\n").map(|line| line.strip_suffix(b"\r").unwrap_or(line));
        let as_bytes = [Some(&self.0[..]), line].into_iter().flatten().map(|bytes| Zeroizing::new(bytes.to_vec()));
        as_bytes.chain(from_hexadecimal(self.line().trim_ascii()))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

pub(crate) fn random() -> Result<Bytes32> {
    let mut bytes = Bytes32::default();
    getrandom::fill(&mut *bytes).map_err(|fault| error!(Io: "the system gives no random numbers: {fault}"))?;
    Ok(bytes)
}

fn from_hexadecimal(digits: &[u8]) -> Option<Zeroizing<Vec<u8>>> {
    let (pairs, []) = digits.as_chunks::<2>() else { return None };
    let mut bytes = Zeroizing::new(Vec::with_capacity(pairs.len()));
    for &[high, low] in pairs {
        bytes.push((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8);
    }
    Some(bytes)
}
