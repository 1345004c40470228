//! Elements of under a byte, which files hold as a stream of bits that starts at the low end of its first byte.

use porcini_tensor::{DType, Result, Tensor, checked_len, ensure};

/// Whether several elements of this type share a byte in a file.
pub fn is_packed(dtype: DType) -> bool {
    dtype.is_number() && dtype.bits() < 8
}

/// The bytes that `len` plain elements take in a file.
pub fn packed_len(dtype: DType, len: usize) -> usize {
    if is_packed(dtype) { (len * dtype.bits() as usize).div_ceil(8) } else { len * dtype.size() }
}

pub(crate) fn pack(tensor: &Tensor) -> Vec<u8> {
    let (mut packed, bits) = (vec![0; packed_len(tensor.dtype(), tensor.len()) + 1], tensor.dtype().bits() as usize);
    for (element, first_bit) in tensor.read_once().iter().zip((0..).step_by(bits)) {
        let [low, high] = (u16::from(element % (1 << bits)) << (first_bit % 8)).to_le_bytes();
        packed[first_bit / 8] |= low;
        packed[first_bit / 8 + 1] |= high;
    }
    packed.pop();
    packed
}

/// Gives each element a byte.
pub(crate) fn unpack(packed: &[u8], dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let fits = is_packed(dtype) && packed.len() == packed_len(dtype, checked_len(dtype, shape)?);
    ensure!(fits, "{} bytes are not the bits of {dtype}{shape:?}", packed.len());
    let (mut tensor, bits) = (Tensor::zeros(dtype, shape)?, dtype.bits() as usize);
    let (elements, mask) = (tensor.make_mut()?, (1 << bits) - 1);
    if bits == 4 {
        // A large model's weights pass through here at each load, and this loop vectorises.
        let (pairs, last) = elements.as_chunks_mut();
        pairs.iter_mut().zip(packed).for_each(|(pair, byte)| *pair = [byte & mask, byte >> 4]);
        last.iter_mut().zip(packed.last()).for_each(|(element, byte)| *element = byte & mask);
        return Ok(tensor);
    }
    for (element, first_bit) in elements.iter_mut().zip((0..).step_by(bits)) {
        let window = u16::from_le_bytes([packed[first_bit / 8], packed.get(first_bit / 8 + 1).copied().unwrap_or(0)]);
        *element = (window >> (first_bit % 8)) as u8 & mask;
    }
    Ok(tensor)
}
