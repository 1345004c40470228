//! Updates an embedding table in place. A step changes few of its rows, and a copy of those can undo it.

use porcini_tensor::{Result, Tensor};

/// Adds a row of `changes` to each of the `rows` of an f32 table, and leaves in their place what those rows held.
pub(super) fn add(table: &mut Tensor, rows: &Tensor, changes: &mut Tensor) -> Result<()> {
    let (places, added) = (places(table, rows)?, changes.values::<f32>()?.into_owned());
    let (width, table) = (width(table), floats(table)?);
    // All are kept before any changes, since a row may be listed twice.
    for (kept, &at) in floats(changes)?.chunks_exact_mut(width).zip(&places) {
        kept.copy_from_slice(&table[at..at + width]);
    }
    for (added, &at) in added.chunks_exact(width).zip(&places) {
        table[at..at + width].iter_mut().zip(added).for_each(|(x, change)| *x += change);
    }
    Ok(())
}

/// The table as it was before [`add`] left `kept`.
pub(super) fn undone(table: &Tensor, rows: &Tensor, kept: &Tensor) -> Result<Tensor> {
    let (mut before, width) = (table.clone(), width(table));
    let values = floats(&mut before)?;
    for (kept, at) in kept.values::<f32>()?.chunks_exact(width).zip(places(table, rows)?) {
        values[at..at + width].copy_from_slice(kept);
    }
    Ok(before)
}

fn width(table: &Tensor) -> usize {
    table.shape()[1..].iter().product()
}

/// Where each row starts. The step that read them has checked their numbers, which may count from the end.
fn places(table: &Tensor, rows: &Tensor) -> Result<Vec<usize>> {
    Ok(rows.ints()?.into_iter().map(|row| row.rem_euclid(table.shape()[0] as i64) as usize * width(table)).collect())
}

fn floats(tensor: &mut Tensor) -> Result<&mut [f32]> {
    Ok(bytemuck::cast_slice_mut(tensor.make_mut()?))
}
