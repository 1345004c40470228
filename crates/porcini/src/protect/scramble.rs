//! Makes a weight depend on a secret, while it still looks like a weight.
//!
//! Its elements are shuffled, and the sign and the fraction of each `f32` are enciphered. Only the exponents' counts
//! survive, so that a weight scrambled under any other secret is a decoy with exactly the same statistics.

use porcini_formats::sealed::{Purpose, Secret};
use porcini_tensor::{DType, Result, Tensor};
use zeroize::Zeroizing;

/// The elements that are shuffled together, in the cache.
const BLOCK: usize = 1 << 16;
const SIGN_AND_FRACTION: u32 = 0x807f_ffff;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Way {
    Scramble,
    Restore,
}

/// Whether it could be a weight. Wide integers are sizes and indices.
pub(super) fn suits(tensor: &Tensor) -> bool {
    let dtype = tensor.dtype();
    !tensor.is_empty() && (dtype.is_float() || (dtype.is_int() && dtype.size() == 1))
}

/// No two tensors may have the same number under one secret.
pub(super) fn apply(tensor: &Tensor, way: Way, secret: &Secret, number: u64) -> Result<Tensor> {
    let (mut result, mut stream) = (tensor.clone(), secret.stream(Purpose::Weights, number));
    let bytes = result.make_mut()?;
    match tensor.dtype().size() {
        1 => blocks::<u8>(bytes, way, &mut stream, |x, _| x),
        2 => blocks::<u16>(bytes, way, &mut stream, |x, _| x),
        4 if tensor.dtype() == DType::F32 => {
            blocks::<u32>(bytes, way, &mut stream, |x, noise| x ^ (noise & SIGN_AND_FRACTION))
        }
        4 => blocks::<u32>(bytes, way, &mut stream, |x, _| x),
        _ => blocks::<u64>(bytes, way, &mut stream, |x, _| x),
    }
    Ok(result)
}

/// Fisher and Yates's shuffle, with `mask` on each element once it has its place.
fn blocks<T: bytemuck::Pod>(
    bytes: &mut [u8],
    way: Way,
    stream: &mut impl FnMut(&mut [u8]),
    mask: impl Fn(T, u32) -> T,
) {
    let elements: &mut [T] = bytemuck::cast_slice_mut(bytes);
    let mut noise = Zeroizing::new(vec![[0u32; 2]; elements.len().min(BLOCK)]);
    for block in elements.chunks_mut(BLOCK) {
        let noise = &mut noise[..block.len()];
        noise.fill([0; 2]);
        stream(bytemuck::cast_slice_mut(noise));
        let steps = noise
            .iter()
            .enumerate()
            .map(|(at, &[pick, noise])| (at, ((u64::from(pick) * (at as u64 + 1)) >> 32) as usize, noise));
        match way {
            Way::Scramble => steps.rev().for_each(|(at, other, noise)| {
                block.swap(at, other);
                block[at] = mask(block[at], noise);
            }),
            Way::Restore => steps.for_each(|(at, other, noise)| {
                block[at] = mask(block[at], noise);
                block.swap(at, other);
            }),
        }
    }
}
