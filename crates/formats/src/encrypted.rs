//! MindSpore's encrypted files: a run of blocks, each of which names its cipher. What they hold does not matter here.

use aes::cipher::consts::{U12, U16};
use aes::cipher::{BlockCipherDecrypt, BlockCipherEncrypt, BlockModeDecrypt, BlockSizeUser, InnerIvInit, KeyInit};
use aes::cipher::{StreamCipher, StreamCipherCoreWrapper};
use aes::{Aes128, Aes192, Aes256};
use aes_gcm::{AeadInOut, AesGcm};
use bytes::Buf;
use cbc::cipher::block_padding::Pkcs7;
use porcini_tensor::{FileBytes, Result, bail, ensure, error};
use prost::Message;
use sm4::Sm4;

use crate::Key;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    AesGcm,
    /// What the first releases wrote: GCM with its tag left out.
    AesGcmUntagged,
    AesCbc,
    Sm4Cbc,
}

impl Mode {
    fn of(block: &[u8]) -> Option<Self> {
        let word = |index: usize| block.as_chunks().0.get(index).copied().map(u32::from_le_bytes);
        match word(0)? {
            // A tag would have to hold two lengths by chance to be mistaken.
            0x7F3A_5ED8 if word(2) == Some(16) && word(1) == word(7).and_then(|len| len.checked_add(24)) => {
                Some(Self::AesGcmUntagged)
            }
            0x7F3A_5ED8 => Some(Self::AesGcm),
            0x7F3A_5ED9 => Some(Self::AesCbc),
            0x7F3A_5EDA => Some(Self::Sm4Cbc),
            _ => None,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::AesGcm | Self::AesGcmUntagged => "AES-GCM",
            Self::AesCbc => "AES-CBC",
            Self::Sm4Cbc => "SM4-CBC",
        }
    }
}

struct Block<'a> {
    mode: Mode,
    tag: [u8; 16],
    iv: [u8; 16],
    ciphertext: &'a [u8],
}

pub(crate) fn has_signature(bytes: &[u8]) -> bool {
    Mode::of(bytes).is_some()
}

/// What a model or a checkpoint holds, which is the file itself unless it is encrypted.
pub(crate) fn opened(file: FileBytes, key: Option<&Key>) -> Result<FileBytes> {
    let Some(mode) = Mode::of(file.bytes()) else { return Ok(file) };
    let Some(key) = key else {
        bail!("this file is encrypted with {}; give its key with `key=`, --key-file or PORCINI_KEY", mode.name())
    };
    decrypt_if(file.bytes(), key, |plain| mode == Mode::AesGcm || has_structure(plain))
}

/// What an encrypted file holds, whatever that is.
pub(crate) fn decrypt(bytes: &[u8], key: &Key) -> Result<FileBytes> {
    decrypt_if(bytes, key, |_| true)
}

/// Without a tag, noise is the only sign of a wrong key. MindSpore encrypts protobuf messages and FlatBuffers.
fn has_structure(plain: &[u8]) -> bool {
    let is_flatbuffer = plain.get(2..7) == Some(b"\0\0MSL");
    is_flatbuffer || <()>::decode(plain).is_ok()
}

fn decrypt_if(bytes: &[u8], key: &Key, is_sound: impl Fn(&[u8]) -> bool) -> Result<FileBytes> {
    let mode = Mode::of(bytes).ok_or_else(|| error!("it is not encrypted, although the model is"))?;
    let (mut rest, mut blocks) = (bytes, Vec::new());
    while !rest.is_empty() {
        let at = bytes.len() - rest.len();
        let block = next_block(&mut rest).filter(|block| block.mode == mode);
        blocks.push(block.ok_or_else(|| error!("this encrypted file is cut short or damaged, from byte {at} on"))?);
    }
    let (lengths, in_words) =
        if mode == Mode::Sm4Cbc { (&[16][..], "16") } else { (&[16, 24, 32][..], "16, 24 or 32") };
    let keys: Vec<_> = key.readings().filter(|key| lengths.contains(&key.len())).collect();
    ensure!(!keys.is_empty(), "the key has the wrong length: {} takes {in_words} bytes", mode.name());
    let with_key = |key: &[u8]| match (mode, key.len()) {
        (Mode::Sm4Cbc, _) => plaintext::<Sm4>(&blocks, key),
        (_, 16) => plaintext::<Aes128>(&blocks, key),
        (_, 24) => plaintext::<Aes192>(&blocks, key),
        _ => plaintext::<Aes256>(&blocks, key),
    };
    let plain = keys.iter().filter_map(|key| with_key(key)).find(|plain| is_sound(plain));
    plain.map(Into::into).ok_or_else(|| error!("the key is wrong, or this {} file is damaged", mode.name()))
}

fn next_block<'a>(rest: &mut &'a [u8]) -> Option<Block<'a>> {
    let (mode, mut tag, mut iv) = (Mode::of(rest)?, [0; 16], [0; 16]);
    rest.advance(4);
    if mode == Mode::AesGcm {
        rest.try_copy_to_slice(&mut tag).ok()?;
    }
    let len = rest.try_get_u32_le().ok()?;
    let mut body = rest.split_off(..len as usize)?;
    let iv_len = body.try_get_u32_le().ok()?;
    body.try_copy_to_slice(&mut iv).ok()?;
    let text_len = body.try_get_u32_le().ok()?;
    (iv_len == 16 && text_len as usize == body.len()).then_some(Block { mode, tag, iv, ciphertext: body })
}

/// `None` if a tag or a padding is wrong.
fn plaintext<C>(blocks: &[Block], key: &[u8]) -> Option<Vec<u8>>
where
    C: KeyInit + BlockCipherEncrypt + BlockCipherDecrypt + BlockSizeUser<BlockSize = U16>,
{
    let mut plain = Vec::with_capacity(blocks.iter().map(|block| block.ciphertext.len()).sum());
    for &Block { mode, tag, mut iv, ciphertext } in blocks {
        let (cipher, start) = (C::new_from_slice(key).ok()?, plain.len());
        plain.extend_from_slice(ciphertext);
        let text = &mut plain[start..];
        match mode {
            Mode::AesGcm => {
                let nonce = iv[..12].try_into().ok()?;
                AesGcm::<C, U12>::from(cipher).decrypt_inout_detached(nonce, &[], text.into(), &tag.into()).ok()?;
            }
            Mode::AesGcmUntagged => {
                // GCM is counter mode, and its count starts at 2.
                iv[12..].copy_from_slice(&2u32.to_be_bytes());
                let core = ctr::CtrCore::<C, ctr::flavors::Ctr32BE>::inner_iv_init(cipher, &iv.into());
                StreamCipherCoreWrapper::from_core(core).try_apply_keystream(text).ok()?;
            }
            Mode::AesCbc | Mode::Sm4Cbc => {
                let len = cbc::Decryptor::inner_iv_init(cipher, &iv.into()).decrypt_padded::<Pkcs7>(text).ok()?.len();
                plain.truncate(start + len);
            }
        }
    }
    Some(plain)
}
