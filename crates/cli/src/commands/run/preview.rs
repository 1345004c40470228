//! A tensor's elements for a person to glance at: all of a small one, and the corners of a large one.

use std::io::Write;

use porcini::{DType, Tensor};

use crate::failure::Result;
use crate::text::Table;

/// Longer runs of rows or columns are shown by their ends alone.
const MAX_SHOWN: usize = 10;
const SHOWN_AT_EACH_END: usize = 3;

/// Writes the tensor as a matrix whose columns are its last axis.
pub fn write(out: &mut dyn Write, tensor: &Tensor) -> Result<()> {
    if tensor.dtype().is_container() {
        let items = tensor.items()?;
        return shown(items.len()).into_iter().try_for_each(|index| match index {
            Some(index) => write(out, items[index]),
            None => Ok(writeln!(out, "...")?),
        });
    }
    if tensor.is_empty() {
        return Ok(());
    }
    let columns = tensor.shape().last().copied().unwrap_or(1);
    let rows = tensor.len() / columns;
    let mut table = Table::new(0);
    for row in shown(rows) {
        let cell = |column: Option<usize>| match row.zip(column) {
            Some((row, column)) => element(tensor, row * columns + column),
            None => Ok("...".into()),
        };
        table.row(shown(columns).into_iter().map(cell).collect::<porcini::Result<Vec<_>>>()?);
    }
    Ok(table.write(out)?)
}

/// The indices to show out of `len`, with `None` for the gap.
fn shown(len: usize) -> Vec<Option<usize>> {
    if len <= MAX_SHOWN {
        return (0..len).map(Some).collect();
    }
    (0..SHOWN_AT_EACH_END).map(Some).chain([None]).chain((len - SHOWN_AT_EACH_END..len).map(Some)).collect()
}

fn element(tensor: &Tensor, index: usize) -> porcini::Result<String> {
    let element = tensor.strided(index, &[], &[])?;
    Ok(match tensor.dtype() {
        DType::String => format!("{:?}", element.strings()?[0]),
        DType::Bool => (element.item::<i128>()? != 0).to_string(),
        dtype if dtype.is_int() => element.item::<i128>()?.to_string(),
        _ => float(element.item()?),
    })
}

pub fn float(x: f64) -> String {
    if x == 0.0 || (1e-2..1e5).contains(&x.abs()) { format!("{x:.4}") } else { format!("{x:.2e}") }
}
