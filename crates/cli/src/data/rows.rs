//! Batches of the rows of an array.

use porcini::Tensor;

/// `tensor` has plain elements, and at least one row.
pub(super) fn take_rows(tensor: &Tensor, rows: &[usize]) -> porcini::Result<Tensor> {
    let (bytes, row_len) = (tensor.bytes(), tensor.byte_len() / tensor.shape()[0]);
    let mut taken = Tensor::zeros(tensor.dtype(), &[&[rows.len()], &tensor.shape()[1..]].concat())?;
    for (slot, row) in taken.make_mut()?.chunks_exact_mut(row_len.max(1)).zip(rows) {
        slot.copy_from_slice(&bytes[row * row_len..][..row_len]);
    }
    Ok(taken)
}
