//! The determinant, and its derivative.

use super::prelude::*;

family!(primitive: [Det, Cofactors]);

op! {
    /// The determinant of each square matrix in the last two axes.
    Det(x) -> (y) {}

    /// The derivative of each square matrix's determinant by each of its elements, even if it is singular.
    Cofactors(x) -> (y) {}
}

/// Gaussian elimination with partial pivoting.
fn determinant(matrix: &mut [f64], side: usize) -> f64 {
    let (mut rows, mut product) = (Vec::from_iter(matrix.chunks_mut(side.max(1))), 1.0);
    for i in 0..side {
        let best = (i..side).max_by(|&a, &b| rows[a][i].abs().total_cmp(&rows[b][i].abs())).unwrap_or(i);
        rows.swap(i, best);
        let (done, below) = rows.split_at_mut(i + 1);
        let pivot = &done[i];
        if pivot[i] == 0.0 {
            return 0.0;
        }
        product *= if best == i { pivot[i] } else { -pivot[i] };
        for row in below {
            let factor = row[i] / pivot[i];
            row[i..].iter_mut().zip(&pivot[i..]).for_each(|(x, above)| *x -= factor * above);
        }
    }
    product
}

impl Primitive for Det {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, DType::is_float, "floats")?;
        let x = cx.input(0);
        match x.dims.as_deref() {
            None => one(x.without_value()),
            Some([batch @ .., rows, columns]) if unify(rows, columns).is_some() => one(x.with_dims(batch.to_vec())),
            Some(_) => bail!("needs square matrices, got {x}"),
        }
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let (x, mut results) = (cx.input(0), f64::zeros(cx.shape()?.iter().product())?);
        let (side, mut elements) = (x.shape()[x.rank() - 1], x.numbers::<f64>()?);
        for (i, result) in results.iter_mut().enumerate() {
            *result = determinant(&mut elements[i * side * side..][..side * side], side);
        }
        cx.result(&results)
    }
}

/// Gauss-Jordan elimination with complete pivoting, which leaves the smallest pivot for last and never divides by it.
fn cofactors(matrix: &[f64], side: usize, results: &mut [f64]) {
    let beside_identity =
        |(i, row): (usize, &[f64])| row.iter().copied().chain((0..side).map(|j| f64::from(i == j))).collect();
    let mut rows: Vec<Vec<f64>> = matrix.chunks(side).enumerate().map(beside_identity).collect();
    let (mut columns, mut product, last) = (Vec::from_iter(0..side), 1.0, side - 1);
    for i in 0..last {
        let (places, size) =
            ((i..side).flat_map(|row| (i..side).map(move |column| (row, column))), |(row, column): (usize, usize)| {
                rows[row][columns[column]].abs()
            });
        let (row, column) = places.max_by(|&a, &b| size(a).total_cmp(&size(b))).unwrap_or((i, i));
        rows.swap(i, row);
        columns.swap(i, column);
        let pivot = rows[i][columns[i]];
        if pivot == 0.0 {
            return;
        }
        product *= if (row == i) == (column == i) { pivot } else { -pivot };
        let unit: Vec<f64> = rows[i].iter().map(|x| x / pivot).collect();
        for row in &mut rows {
            let factor = row[columns[i]];
            row.iter_mut().zip(&unit).for_each(|(x, unit)| *x -= factor * unit);
        }
        rows[i] = unit;
    }
    let (bottom, free) = (&rows[last], columns[last]);
    for (i, row) in rows.iter().enumerate() {
        for j in 0..side {
            let entry =
                if i == last { row[side + j] } else { bottom[free] * row[side + j] - row[free] * bottom[side + j] };
            results[j * side + columns[i]] = product * entry;
        }
    }
}

impl Primitive for Cofactors {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        Det {}.infer(cx).and(one(cx.input(0).without_value()))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let (x, mut results) = (cx.input(0), f64::zeros(cx.input(0).len())?);
        let side = x.shape()[x.rank() - 1].max(1);
        for (matrix, results) in x.numbers::<f64>()?.chunks(side * side).zip(results.chunks_mut(side * side)) {
            cofactors(matrix, side, results);
        }
        cx.result(&results)
    }
}

impl Cofactors {
    /// Each as the determinant of the matrix with a unit vector for that row. It takes the square of the memory.
    pub fn by_determinants(x: Expr<'_>) -> Expr<'_> {
        // A NaN spoils its whole matrix, as it does in elimination.
        let (units, nan_or_zero) = (identity(x).unsqueeze(&[1]).cast(x.dtype()), (x * 0.0).sum(&[-2, -1]));
        identity(x).unsqueeze(&[1, 3]).select(units, x.unsqueeze(&[-4, -3])).apply(Det {}) + nan_or_zero
    }
}

/// A matrix as large as those of `x`, which is true on its diagonal.
fn identity(x: Expr<'_>) -> Expr<'_> {
    let positions = x.size(-1).only().count_up();
    positions.unsqueeze(&[1]).equal(positions)
}

gradients! {
    Det: |_, g| [g.dy().unsqueeze(&[-2, -1]) * g.x(0).apply(Cofactors {})];
    // A determinant is linear in each row, so along `dy` it changes as the sum of those with one row taken from `dy`.
    Cofactors: |_, g| {
        let (x, is_row) = (g.x(0), identity(g.x(0)).unsqueeze(&[2]));
        let each = is_row.select(g.dy().unsqueeze(&[-3]), x.unsqueeze(&[-3])).apply(Cofactors {});
        [is_row.select(x.like(0.0), each).sum(&[-3]).squeeze(&[-3])]
    };
}
