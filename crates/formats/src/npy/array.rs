//! One array: a header, then the elements.

use std::io::{Read, Write};

use porcini_tensor::{Buffer, DType, FileBytes, Result, Shape, Tensor, checked_len, ensure, error};

use super::damaged;
use super::header::Header;

/// Reads an array that fills the `len` bytes of `reader`.
pub(super) fn read(reader: impl Read, len: u64) -> Result<Tensor> {
    let mut reader = reader.take(len);
    let Header { dtype, string_width, shape, is_fortran_order, is_byte_swapped } = Header::read(&mut reader)?;
    let stored_shape: Shape = shape.iter().copied().chain(string_width).collect();
    let (needed, held) = (checked_len(dtype, &stored_shape)? * dtype.size(), reader.limit());
    ensure!(held >= needed as u64, "the file is cut short: {dtype}{shape:?} needs {needed} bytes, and it has {held}");
    ensure!(held == needed as u64, "{dtype}{shape:?} needs {needed} bytes, but {held} follow the header");

    let mut elements = Buffer::zeroed(needed)?;
    reader.read_exact(&mut elements).map_err(damaged)?;
    // An archive compares its checksum only when a read meets the end.
    let surplus = reader.into_inner().read(&mut [0]).map_err(damaged)?;
    ensure!(surplus == 0, "the array is longer than the archive says");

    if is_byte_swapped {
        elements.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    let tensor = |shape: &[usize]| match string_width {
        Some(width) => strings(&elements, dtype, width, shape),
        None => Tensor::from_buffer(dtype, shape, elements),
    };
    if !is_fortran_order {
        return tensor(&shape);
    }
    // Fortran order is the row-major order of the transpose.
    let (axes, transposed): (Shape, Shape) = shape.into_iter().enumerate().rev().unzip();
    tensor(&transposed)?.permuted(&axes)
}

/// [`read`], which shares the file's memory if the elements lie there as a tensor has them.
pub(super) fn map(file: &FileBytes) -> Result<Tensor> {
    let (whole, mut rest) = (file.bytes(), &file.bytes()[..]);
    let Header { dtype, string_width, shape, is_fortran_order, is_byte_swapped } = Header::read(&mut rest)?;
    let is_plain = string_width.is_none() && !is_fortran_order && !is_byte_swapped;
    match is_plain && checked_len(dtype, &shape)? * dtype.size() == rest.len() {
        true => file.tensor(dtype, &shape, whole.slice(whole.len() - rest.len()..)),
        false => read(&whole[..], whole.len() as u64),
    }
}

/// Decodes strings that are padded with zeros to `width` units, which are code points or else bytes of UTF-8.
fn strings(elements: &[u8], unit: DType, width: usize, shape: &[usize]) -> Result<Tensor> {
    let decode = |padded: &[u8]| {
        let text: Option<String> = match unit {
            DType::U32 => padded.as_chunks().0.iter().map(|&code| char::from_u32(u32::from_ne_bytes(code))).collect(),
            _ => String::from_utf8(padded.to_vec()).ok(),
        };
        Ok(text.ok_or_else(|| error!("a string is not valid Unicode"))?.trim_end_matches('\0').to_owned())
    };
    Tensor::from_strings(shape, elements.chunks_exact(width * unit.size()).map(decode).collect::<Result<Vec<_>>>()?)
}

pub(super) fn write(writer: &mut impl Write, tensor: &Tensor) -> Result<()> {
    let strings = (tensor.dtype() == DType::String).then(|| tensor.strings()).transpose()?;
    let width = strings.as_ref().map(|all| all.iter().map(|text| text.chars().count()).fold(1, usize::max));
    writer.write_all(&Header::encode(tensor.dtype(), width, tensor.shape())?)?;
    let Some((strings, width)) = strings.zip(width) else { return Ok(writer.write_all(tensor.bytes())?) };
    for text in strings {
        let padded: Vec<u32> = text.chars().map(u32::from).chain(std::iter::repeat(0)).take(width).collect();
        writer.write_all(bytemuck::cast_slice(&padded))?;
    }
    Ok(())
}
