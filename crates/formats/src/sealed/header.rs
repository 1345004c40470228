//! What anyone can read of a protected file.

use porcini_tensor::{Buffer, Result, ensure, error};
use prost::Message;

use super::secret::{Purpose, Secret};
use crate::key::{Key, random};

const SIGNATURE: [u8; 12] = *b"\x89PORSEAL\r\n\x1a\n";
const VERSION: u32 = 1;
/// The signature, the version, the length of the fields and that of the contents.
const FIXED_LEN: usize = 28;
const MAX_FIELDS_LEN: usize = 1 << 16;

/// Whether these bytes begin as a protected file does.
pub fn has_signature(bytes: &[u8]) -> bool {
    bytes.starts_with(&SIGNATURE[..8])
}

/// What opens a file, besides its predicates.
#[derive(Clone, Debug)]
pub enum Lock {
    /// 32 random bytes, or their 64 hexadecimal digits.
    Key(Key),
    /// Any text, which is stretched with Argon2id.
    Passphrase(Key),
}

/// A protected file's public fields.
#[derive(Clone, Message)]
pub struct Header {
    #[prost(bytes, tag = "1")]
    salt: Vec<u8>,
    /// Whether the contents are encrypted, and not only authenticated.
    #[prost(bool, tag = "2")]
    pub is_encrypted: bool,
    #[prost(bool, tag = "3")]
    has_key: bool,
    #[prost(bool, tag = "4")]
    has_passphrase: bool,
    /// The share of the layers that are obfuscated.
    #[prost(double, tag = "5")]
    pub ratio: f64,
    /// The names of the predicates.
    #[prost(string, repeated, tag = "6")]
    pub predicates: Vec<String>,
    /// How many challenges each predicate answers.
    #[prost(uint32, tag = "7")]
    pub challenges: u32,
    /// These tell a wrong key, and wrong answers, from damage.
    #[prost(bytes, tag = "8")]
    key_check: Vec<u8>,
    #[prost(bytes, tag = "9")]
    answers_check: Vec<u8>,
}

impl Header {
    /// One with a salt that no other file has.
    pub fn fresh() -> Result<Self> {
        Ok(Self { salt: random()?.to_vec(), ..Self::default() })
    }

    /// Random numbers that are this file's own, but no secret.
    pub fn public(&self) -> Secret {
        Secret::new(&self.salt, &[])
    }

    /// Notes what will open the file, and gives its secret.
    pub fn close(&mut self, lock: Option<&Lock>, answers: &[bool]) -> Result<Secret> {
        (self.has_key, self.has_passphrase) =
            (matches!(lock, Some(Lock::Key(_))), matches!(lock, Some(Lock::Passphrase(_))));
        let (of_lock, secret) = self.secrets(lock, answers)?;
        (self.key_check, self.answers_check) = (check(&of_lock), check(&secret));
        Ok(secret)
    }

    /// What a given key is to this file. One that needs none ignores it.
    pub fn lock(&self, key: Option<&Key>) -> Result<Option<Lock>> {
        let (kind, name): (fn(Key) -> Lock, _) = match (self.has_key, self.has_passphrase) {
            (true, _) => (Lock::Key, "key with `key=`, --key-file or PORCINI_KEY"),
            (_, true) => (Lock::Passphrase, "passphrase with `key=`, --key-file, --ask-key or PORCINI_KEY"),
            _ => return Ok(None),
        };
        Ok(Some(kind(key.ok_or_else(|| error!("this file is protected; give its {name}"))?.clone())))
    }

    /// The file's secret, if these are what it was closed with.
    pub fn unlock(&self, lock: Option<&Lock>, answers: &[bool]) -> Result<Secret> {
        let (of_lock, secret) = self.secrets(lock, answers)?;
        let what = if self.has_passphrase { "passphrase" } else { "key" };
        ensure!(check(&of_lock) == self.key_check, "the {what} is wrong, or the file's header is damaged");
        ensure!(
            check(&secret) == self.answers_check,
            "the predicates {:?} do not answer as they did when this file was protected, or its header is damaged",
            self.predicates
        );
        Ok(secret)
    }

    /// The secret of the lock alone, and that with the answers.
    fn secrets(&self, lock: Option<&Lock>, answers: &[bool]) -> Result<(Secret, Secret)> {
        let of_lock = match lock {
            Some(Lock::Key(key)) => {
                let raw = key.readings().find(|reading| reading.len() == Key::LEN);
                Secret::new(&self.salt, &raw.ok_or_else(|| error!("a key must be 32 bytes, or 64 hexadecimal digits"))?)
            }
            Some(Lock::Passphrase(text)) => {
                ensure!(!text.line().is_empty(), "the passphrase is empty");
                Secret::stretched(&self.salt, text.line())?
            }
            None => self.public(),
        };
        let (salt, answers) = (of_lock.key(Purpose::Answers, &[]), bytemuck::cast_slice(answers));
        // With no lock the answers are all there is, and a function can be guessed at as a passphrase can.
        let secret = if lock.is_some() { Secret::new(&*salt, answers) } else { Secret::stretched(&*salt, answers)? };
        Ok((of_lock, secret))
    }

    /// It is padded, so that the contents start on a cache line.
    pub(super) fn encode(&self, contents_len: usize) -> Vec<u8> {
        let (fields_len, contents_len) =
            ((self.encoded_len() as u32).to_le_bytes(), (contents_len as u64).to_le_bytes());
        let mut head =
            [&SIGNATURE[..], &VERSION.to_le_bytes(), &fields_len, &contents_len, &self.encode_to_vec()].concat();
        head.resize(head.len().next_multiple_of(Buffer::ALIGN), 0);
        head
    }

    /// Also gives where the contents start, and their length.
    pub(super) fn decode(mut bytes: &[u8]) -> Result<(Self, usize, u64)> {
        use bytes::Buf;
        let damaged = || error!("this file is cut short or damaged: its header is wrong");
        bytes = bytes.strip_prefix(&SIGNATURE).filter(|_| bytes.len() >= FIXED_LEN).ok_or_else(damaged)?;
        let (version, fields_len, contents_len) = (bytes.get_u32_le(), bytes.get_u32_le() as usize, bytes.get_u64_le());
        ensure!(version <= VERSION, Unsupported: "this file has protection of version {version}, and this Porcini reads up to version {VERSION}; upgrade it");
        let fields = bytes.get(..fields_len).filter(|_| fields_len <= MAX_FIELDS_LEN).ok_or_else(damaged)?;
        let header = <Self as Message>::decode(fields).map_err(|_| damaged())?;
        (header.salt.len() == Key::LEN).then_some(()).ok_or_else(damaged)?;
        Ok((header, (FIXED_LEN + fields_len).next_multiple_of(Buffer::ALIGN), contents_len))
    }
}

fn check(secret: &Secret) -> Vec<u8> {
    secret.key(Purpose::Check, &[])[..16].to_vec()
}
