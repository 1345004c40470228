//! The elements of constant tensors: in place, packed several to a byte, or sparse.

use porcini_tensor::{Buffer, DType, Result, Tensor, bail, checked_len, ensure, error, strides_of};

use super::schema::TensorInfo;
use crate::flat::{Flat, Table};

pub(super) fn read(flat: &Flat, info: &TensorInfo) -> Result<Tensor> {
    let (stored, dtype, data) = (info.stored_dtype()?, info.dtype()?, info.data.bytes());
    ensure!(dtype.is_plain(), Unsupported: "constant text is not supported");
    let shape = Vec::from_iter(info.shape.iter().copied().chain(info.is_complex().then_some(2)));
    let len = checked_len(dtype, &shape)?;
    let bits = if stored == dtype { 8 * dtype.size() } else { stored.bits() as usize };
    let needed = (len * bits).div_ceil(8);
    let fits = info.sparsity.is_some() || data.len() == needed;
    ensure!(fits, "{stored}{shape:?} takes {needed} bytes, but the file has {} for it", data.len());
    flat.charge(len * dtype.size())?;
    match info.sparsity {
        Some(sparsity) if stored == dtype && !info.is_complex() => densify(sparsity, dtype, &shape, data),
        Some(_) => bail!(Unsupported: "a sparse tensor of {stored} is not supported"),
        None if stored == dtype => info.data.tensor(dtype, &shape, data.clone()),
        None => {
            // The first element has the lowest bits.
            let mut bytes = Buffer::zeroed(len)?;
            for (at, byte) in bytes.iter_mut().enumerate() {
                let high = data[at * bits / 8] << (8 - bits - at * bits % 8);
                *byte = if dtype == DType::I8 { (high as i8 >> (8 - bits)) as u8 } else { high >> (8 - bits) };
            }
            Tensor::from_buffer(dtype, &shape, bytes)
        }
    }
}

fn densify(sparsity: Table, dtype: DType, shape: &[usize], data: &[u8]) -> Result<Tensor> {
    let (size, len) = (dtype.size(), shape.iter().product::<usize>());
    let offsets = stored_offsets(sparsity, shape, len)?.ok_or_else(|| error!("its sparse layout is damaged"))?;
    ensure!(offsets.len() * size == data.len(), "{} bytes do not hold {} elements", data.len(), offsets.len());
    let mut dense = Buffer::zeroed(len * size)?;
    for (offset, element) in offsets.into_iter().zip(data.chunks_exact(size)) {
        dense[offset * size..][..size].copy_from_slice(element);
    }
    Tensor::from_buffer(dtype, shape, dense)
}

/// Where each stored element belongs. They form a tree, with a level for each axis and then for each axis of a block.
/// A level has all its children, or lists them as compressed rows do.
fn stored_offsets(sparsity: Table, shape: &[usize], len: usize) -> Result<Option<Vec<usize>>> {
    let (order, blocked, levels) = (sparsity.scalars::<u32>(0)?, sparsity.scalars::<u32>(1)?, sparsity.tables(2)?);
    let mut strides = Vec::from_iter(strides_of(shape).into_iter().map(|stride| stride as usize));
    for (&axis, inner) in blocked.iter().zip(shape.len() as u32..).take(shape.len()) {
        let level = order.iter().zip(&levels).find(|(own, _)| **own == inner);
        let Some(((_, level), &stride)) = level.zip(strides[..shape.len()].get(axis as usize)) else { return Ok(None) };
        strides[axis as usize] = stride.saturating_mul(level.scalar(1, 0u32)? as usize);
        strides.push(stride);
    }
    if order.len() != strides.len() || levels.len() != strides.len() {
        return Ok(None);
    }
    let mut offsets = vec![0usize];
    for (axis, level) in order.into_iter().zip(levels) {
        let (is_dense, size) = (level.scalar(0, 0u8)? == 0, level.scalar(1, 0u32)? as usize);
        let (segments, indices, mut next) = (indices(level, 2)?, indices(level, 4)?, Vec::new());
        let Some(&stride) = strides.get(axis as usize) else { return Ok(None) };
        for (parent, offset) in offsets.into_iter().enumerate() {
            let child = |index: usize| offset.saturating_add(index.saturating_mul(stride));
            match segments.get(parent..parent + 2).and_then(|ends| indices.get(ends[0]..ends[1])) {
                _ if is_dense && next.len() + size <= len => next.extend((0..size).map(child)),
                Some(listed) if !is_dense && next.len() + listed.len() <= len => {
                    next.extend(listed.iter().copied().map(child))
                }
                _ => return Ok(None),
            }
        }
        offsets = next;
    }
    Ok(offsets.iter().all(|&offset| offset < len).then_some(offsets))
}

fn indices(level: Table, slot: usize) -> Result<Vec<usize>> {
    Ok(match level.union(slot)? {
        (1, list) => list.scalars::<u32>(0)?.into_iter().map(|index| index as usize).collect(),
        (2, list) => list.scalars::<u16>(0)?.into_iter().map(usize::from).collect(),
        (_, list) => list.scalars::<u8>(0)?.into_iter().map(usize::from).collect(),
    })
}
