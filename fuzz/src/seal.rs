//! Gives a mutated file the checksums and tags that the manual specifies, so that it gets past them.

use porcini::safetensors::{self, Contents};
use porcini::{Key, Lock, Result};
use porcini_formats::native;
use porcini_formats::sealed::{self, Sealed};
use twox_hash::{XxHash3_64, XxHash3_128};

/// What comes before a `.porcini` file's signature, and the file.
pub fn split_envelope(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    (0..bytes.len()).step_by(64).map(|at| bytes.split_at(at)).find(|(_, file)| native::has_signature(file))
}

/// For a `.porcini` file of one chunk.
pub fn plain(bytes: &[u8]) -> Vec<u8> {
    let mut file = bytes.to_vec();
    if let Some((body, checksum)) = file.split_last_chunk_mut().filter(|(body, _)| body.len() >= 24) {
        body[16..24].copy_from_slice(&bytes.len().to_le_bytes());
        *checksum = XxHash3_64::oneshot(body).to_le_bytes();
    }
    file
}

/// `bytes` are an envelope's header and a `.porcini` file in the clear.
pub fn protected(bytes: &[u8], key: &Key) -> Result<Vec<u8>> {
    let Some((head, contents)) = split_envelope(bytes).filter(|(head, _)| !head.is_empty()) else {
        return Ok(bytes.to_vec());
    };
    let untagged = [&head[..20], &contents.len().to_le_bytes(), &head[28..], contents, &[0; 16]].concat();
    let mut header = Sealed::new(&untagged.into())?.header;
    let secret = header.close(Some(&Lock::Key(key.clone())), &[])?;
    Ok(sealed::seal(&header, &secret, plain(contents)).concat())
}

/// For a training checkpoint.
pub fn checkpoint(bytes: &[u8]) -> Result<Contents> {
    const KEY: &str = "porcini.checksum";
    let (mut contents, mut hashed) = (safetensors::parse(&bytes.to_vec().into())?, Vec::new());
    contents.metadata.remove(KEY);
    let mut add = |field: &[u8]| hashed.extend([&field.len().to_le_bytes()[..], field].concat());
    contents.metadata.iter().flat_map(|(key, value)| [key, value]).for_each(|text| add(text.as_bytes()));
    for (name, tensor) in &contents.tensors {
        let shape = Vec::from_iter(tensor.shape().iter().flat_map(|size| size.to_le_bytes()));
        [name.as_bytes(), tensor.dtype().numpy_name().as_bytes(), &shape, tensor.bytes()]
            .into_iter()
            .for_each(&mut add);
    }
    contents.metadata.insert(KEY.into(), format!("{:032x}", XxHash3_128::oneshot(&hashed)));
    Ok(contents)
}
