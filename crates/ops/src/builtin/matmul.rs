//! The matrix product.

use super::Transpose;
use super::prelude::*;

family!(primitive: [MatMul]);

op! {
    /// The matrix product over the last two axes, as in NumPy: the others broadcast, and a vector is a row or a column.
    MatMul(a, b) -> (y) {
        /// Whether the last two axes of `a` are swapped first.
        transpose_a: bool = false,
        /// Whether the last two axes of `b` are swapped first.
        transpose_b: bool = false,
    }
}

/// An operand seen as a batch of matrices.
struct Matrices<'a, T> {
    batch: &'a [T],
    /// The size that is summed over.
    inner: &'a T,
    /// The size that reaches the result. A vector has none.
    outer: Option<&'a T>,
}

impl<'a, T> Matrices<'a, T> {
    fn of(dims: &'a [T], inner_is_last: bool) -> Result<Self> {
        match dims {
            [] => bail!("cannot multiply a scalar"),
            [inner] => Ok(Self { batch: &[], inner, outer: None }),
            [batch @ .., outer, inner] if inner_is_last => Ok(Self { batch, inner, outer: Some(outer) }),
            [batch @ .., inner, outer] => Ok(Self { batch, inner, outer: Some(outer) }),
        }
    }
}

/// Adds the product of row-major `a` and `b` to `sums`. The rows of `b` and `sums` are `columns` long.
pub(super) fn accumulate_product<N: Number>(a: &[N], b: &[N], sums: &mut [N], columns: usize) {
    if a.is_empty() || b.is_empty() {
        return;
    }
    for (a_row, sums) in a.chunks(b.len() / columns).zip(sums.chunks_mut(columns)) {
        for (&a, b_row) in a_row.iter().zip(b.chunks(columns)) {
            sums.iter_mut().zip(b_row).for_each(|(sum, &b)| *sum = sum.plus(a.times(b)));
        }
    }
}

impl MatMul {
    fn multiply<N: Number>(&self, cx: &Eval) -> Result<Tensors> {
        let untransposed = |x: &Tensor, transposed: bool| match x.rank() {
            rank @ 2.. if transposed => x.permuted(&Transpose::moving(rank, rank - 1, rank - 2).perm),
            _ => Ok(x.clone()),
        };
        let (a, b) = (untransposed(cx.input(0), self.transpose_a)?, untransposed(cx.input(1), self.transpose_b)?);
        let (left, right) = (Matrices::of(a.shape(), true)?, Matrices::of(b.shape(), false)?);
        let (m, k, n) = (*left.outer.unwrap_or(&1), *left.inner, *right.outer.unwrap_or(&1));
        let shape = cx.shape()?;
        let batch = &shape[..left.batch.len().max(right.batch.len())];
        let pairs = Offsets::broadcast(left.batch, batch).zip(Offsets::broadcast(right.batch, batch));
        let (a, b, mut sums) = (a.numbers::<N>()?, b.numbers::<N>()?, N::zeros(shape.iter().product())?);
        for (sums, (i, j)) in sums.chunks_mut((m * n).max(1)).zip(pairs) {
            accumulate_product(&a[i * m * k..][..m * k], &b[j * k * n..][..k * n], sums, n);
        }
        cx.result(&sums)
    }
}

impl Primitive for MatMul {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, DType::is_number, "numbers")?;
        cx.require_same_dtype([0, 1])?;
        let (a, b) = (cx.input(0), cx.input(1));
        let (Some(left), Some(right)) = (&a.dims, &b.dims) else { return one(Type::unranked(a.dtype)) };
        let (left, right) = (Matrices::of(left, !self.transpose_a)?, Matrices::of(right, self.transpose_b)?);
        let (k, other_k) = (left.inner, right.inner);
        ensure!(unify(k, other_k).is_some(), "cannot multiply {a} by {b}: the inner sizes {k} and {other_k} differ");
        let matrix = left.outer.into_iter().chain(right.outer).cloned();
        one(a.with_dims(broadcast_dims(left.batch, right.batch)?.into_iter().chain(matrix)))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        with_number!(cx.input(0), self.multiply(cx))
    }
}

/// The gradient of one operand, which is a product of two others. If that operand is a single matrix, the batch is
/// folded into the rows that the product sums over, so that no gradient is made for each batch.
fn summed_product<'b>(op: MatMul, left: Expr<'b>, right: Expr<'b>, operand: Expr<'b>) -> Result<Expr<'b>> {
    let sums_rows = op.transpose_a && !op.transpose_b && operand.rank()? == 2 && left.rank()? > 2;
    let rows = |x: Expr<'b>| if sums_rows { x.reshape(&[x.sizes(0, -1).product(), x.size(-1)]) } else { x };
    Ok(rows(left).apply_with(op, &[rows(right)]).sum_to(operand))
}

gradients! {
    MatMul: |op, g| {
        // A vector becomes a matrix of one row or one column.
        let (a_is_vector, b_is_vector) = (g.x(0).rank()? == 1, g.x(1).rank()? == 1);
        let widen = |x: Expr<'_>, is_vector: bool, axis| g.b.expr(x.value()).unsqueeze(if is_vector { axis } else { &[] });
        let (a, b) = (widen(g.x(0), a_is_vector, &[0]), widen(g.x(1), b_is_vector, &[1]));
        let dy = widen(widen(g.dy(), b_is_vector, &[-1]), a_is_vector, &[-2]);
        let (ta, tb) = (op.transpose_a && !a_is_vector, op.transpose_b && !b_is_vector);
        let of = |transpose_a, transpose_b| MatMul { transpose_a, transpose_b };
        let mut gradients = [g.none(); 2];
        if g.needs(1) {
            let db = if tb { summed_product(of(true, ta), dy, a, b) } else { summed_product(of(!ta, false), a, dy, b) };
            gradients[1] = db?.shaped_like(g.x(1));
        }
        if g.needs(0) {
            let da = if ta { summed_product(of(tb, true), b, dy, a) } else { summed_product(of(false, !tb), dy, b, a) };
            gradients[0] = da?.shaped_like(g.x(0));
        }
        gradients
    };
}
