//! Batched products of two run-time values.

use super::{Batches, Finisher, Left, Panels, Product, Unpacked, Words, add_weighted_rows, dot_rows};
use crate::isa::dispatch;
use crate::layout::{Axes, broadcast, check_len, offset_of, volume};
use crate::{Context, Epilogue, Isa, Rows, RowsMut};

/// The fewest outputs of a vector product that make up one item of work.
const VECTOR_PIECE: usize = 256;

/// The shape of `[batch.., m, k] × [batch.., k, n]`, on contiguous tensors whose batch axes broadcast.
#[derive(Clone, Copy, Debug)]
pub struct MatMul<'a> {
    /// The batch axes of `a`.
    pub a_batch: &'a [usize],
    /// The batch axes of `b`.
    pub b_batch: &'a [usize],
    /// The rows of the result.
    pub m: usize,
    /// The shared dimension.
    pub k: usize,
    /// The columns of the result.
    pub n: usize,
    /// Whether `a` is stored as `[k, m]`.
    pub transpose_a: bool,
    /// Whether `b` is stored as `[n, k]`.
    pub transpose_b: bool,
}

impl MatMul<'_> {
    /// The scratch that [`run`](Self::run) needs, whatever the number of threads.
    pub fn scratch_bytes(&self, isa: Isa) -> usize {
        if self.m <= 1 || self.n <= 1 {
            return 0;
        }
        volume(&[Panels::new(isa, self.k, self.n).len(volume(self.b_batch)), size_of::<f32>()])
    }

    /// `out = a × b`.
    pub fn run(&self, cx: &mut Context, a: &[f32], b: &[f32], out: &mut [f32]) {
        let Self { m, k, n, .. } = *self;
        let batch = self.batch();
        check_len("the left operand", a.len(), &[volume(self.a_batch), m, k]);
        check_len("the right operand", b.len(), &[volume(self.b_batch), k, n]);
        check_len("the output", out.len(), &[volume(&batch), m, n]);
        if out.is_empty() || k == 0 {
            return out.fill(0.0);
        }
        let (a_matrices, b_matrices) = (broadcast(self.a_batch, &batch), broadcast(self.b_batch, &batch));
        let (left, right) = (Operand { data: a, matrices: &a_matrices }, Operand { data: b, matrices: &b_matrices });
        if m == 1 {
            return multiply_vectors(cx, left, right, [k, n], self.transpose_b || n == 1, out);
        }
        if n == 1 {
            return multiply_vectors(cx, right, left, [k, m], !self.transpose_a, out);
        }

        let (packed, cx) = cx.take_scratch(self.scratch_bytes(cx.isa()));
        let panels = Panels::new(cx.isa(), k, n);
        let (rows, columns) = if self.transpose_b { ((k, 1), (n, k)) } else { ((k, n), (n, 1)) };
        let matrices = &[(volume(self.b_batch), k * n)];
        Unpacked { bytes: bytemuck::cast_slice(b), matrices, segments: &[], reverses_segments: false, rows, columns }
            .pack_into(&cx, panels, packed);

        let (pitch, step) = if self.transpose_a { (1, m) } else { (k, 1) };
        let a_starts: Axes = a_matrices.iter().map(|&(size, stride)| (size, stride * m * k)).collect();
        let product = Product {
            left: Left { data: a, rows: &[(m, pitch)], segments: &[], depth: k, step },
            panels,
            right: packed,
            batches: Batches { left: &a_starts, right: &b_matrices, side_by_side: false },
            words: Words::Floats,
        };
        product.run(&cx, &Finisher::new(&Epilogue::default(), [out.len() / n, n], RowsMut::new(out, n)));
    }

    /// The batch axes of the result.
    fn batch(&self) -> smallvec::SmallVec<[usize; 6]> {
        let size = |axes: &[usize], from_end: usize| axes.iter().rev().nth(from_end).copied().filter(|&size| size != 1);
        let rank = self.a_batch.len().max(self.b_batch.len());
        (0..rank).rev().map(|axis| size(self.a_batch, axis).or(size(self.b_batch, axis)).unwrap_or(1)).collect()
    }
}

#[derive(Clone, Copy)]
struct Operand<'a> {
    data: &'a [f32],
    /// Which matrix each batch uses.
    matrices: &'a Axes,
}

impl Operand<'_> {
    fn matrix(&self, batch: usize, len: usize) -> &[f32] {
        &self.data[offset_of(self.matrices, batch) * len..][..len]
    }
}

/// Multiplies vectors of `k` by matrices of `[k, n]`, or of `[n, k]` if `transposed`.
fn multiply_vectors(
    cx: &Context,
    vectors: Operand,
    matrices: Operand,
    [k, n]: [usize; 2],
    transposed: bool,
    out: &mut [f32],
) {
    // The longer the stretch of each row that a thread reads, the better the hardware fetches it.
    let piece = if transposed {
        VECTOR_PIECE
    } else {
        n.div_ceil(cx.threads()).next_multiple_of(VECTOR_PIECE / 4).clamp(VECTOR_PIECE, 8 * VECTOR_PIECE)
    };
    cx.for_each_part(out, piece, piece * k, |items, out| {
        let first = items.start * piece;
        // The part may start and end in the middle of a batch.
        let (head, rest) = out.split_at_mut((first.next_multiple_of(n) - first).min(out.len()));
        let mut position = first;
        for out in [head].into_iter().chain(rest.chunks_mut(n)).filter(|out| !out.is_empty()) {
            let (batch, column) = (position / n, position % n);
            let (x, matrix) = (vectors.matrix(batch, k), matrices.matrix(batch, k * n));
            position += out.len();
            if transposed {
                dispatch!(cx.isa(), V => dot_rows::<V>(x, Rows::new(&matrix[column * k..], k), out));
            } else {
                out.fill(0.0);
                dispatch!(cx.isa(), V => add_weighted_rows::<V>(x, Rows::new(&matrix[column..], n), out));
            }
        }
    });
}
