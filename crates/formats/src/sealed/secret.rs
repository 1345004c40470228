//! A file's secret, and the keys and the streams that come of it.

use aes::Aes256;
use aes::cipher::{KeyIvInit, StreamCipher};
use argon2::{Algorithm, Argon2, Params, Version};
use hkdf::Hkdf;
use porcini_tensor::{Result, error};
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::key::{Bytes32, random};

/// RFC 9106's choice for when memory is limited. They are part of the format, so that no file can ask for more.
const STRETCH_KIB: u32 = 64 << 10;
const STRETCH_PASSES: u32 = 3;
const STRETCH_LANES: u32 = 4;

/// What a derived key is for. The numbers are part of the format.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Purpose {
    Check = 0,
    Answers = 1,
    Contents = 2,
    Challenges = 3,
    Branches = 4,
    Weights = 5,
}

/// The root of a file's keys. It is wiped when dropped.
pub struct Secret(Bytes32);

impl Secret {
    pub(super) fn new(salt: &[u8], material: &[u8]) -> Self {
        Self(Zeroizing::new(Hkdf::<Sha256>::extract(Some(salt), material).0.into()))
    }

    /// For material that could be guessed, at a price for each guess.
    pub(super) fn stretched(salt: &[u8], material: &[u8]) -> Result<Self> {
        let (mut key, params) = (Bytes32::default(), Params::new(STRETCH_KIB, STRETCH_PASSES, STRETCH_LANES, None));
        params
            .and_then(|params| {
                Argon2::new(Algorithm::Argon2id, Version::V0x13, params).hash_password_into(material, salt, &mut *key)
            })
            .map_err(|fault| error!("the secret cannot be stretched: {fault}"))?;
        Ok(Self::new(salt, &*key))
    }

    /// One that nobody will ever know again.
    pub fn random() -> Result<Self> {
        random().map(Self)
    }

    pub(super) fn key(&self, purpose: Purpose, detail: &[u8]) -> Bytes32 {
        let (mut key, hkdf) =
            (Bytes32::default(), Hkdf::<Sha256>::from_prk(&*self.0).expect("it is as long as a hash"));
        hkdf.expand_multi_info(&[&[purpose as u8], detail], &mut *key).expect("a key is short enough");
        key
    }

    /// A stream of random bytes, for one purpose and number. Each call mixes the next of them into some bytes, by XOR.
    pub fn stream(&self, purpose: Purpose, number: u64) -> impl FnMut(&mut [u8]) + use<> {
        let key = self.key(purpose, &number.to_le_bytes());
        let mut cipher = ctr::Ctr128BE::<Aes256>::new((&*key).into(), &[0; 16].into());
        move |bytes| cipher.apply_keystream(bytes)
    }
}
