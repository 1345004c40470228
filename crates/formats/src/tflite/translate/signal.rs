//! The Fourier transform. A complex tensor has a last axis for its real and imaginary parts.

use super::indexing::padded_to;
use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("COMPLEX_ABS", |n| one((square(n.input(0).at(-1, 0)) + square(n.input(0).at(-1, 1))).sqrt())),
    ("IMAG", |n| one(n.input(0).at(-1, 1))),
    ("REAL", |n| one(n.input(0).at(-1, 0))),
    ("RFFT2D", real_transform),
];

/// Up to this length, a product on the fast kernels beats an FFT of each row.
const SHORT_ROW: i64 = 1024;

fn real_transform<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let [height @ 1..=END, width @ 1..=END] = n.ints(1)?[..] else { bail!("it needs two positive lengths") };
    let (x, bins) = (padded_to(n.input(0), -2, n.b.ints(&[height]))?, width / 2 + 1);
    let transform = |x: Expr<'b>, axis, length, onesided| {
        x.apply_with(DFT { inverse: false, onesided }, &[n.b.ints(&[axis]), n.b.ints(&[length])])
    };
    let rows = if width <= SHORT_ROW {
        let basis = fourier_basis(x.dtype(), bins as usize, width as usize)?;
        n.importer.flat.charge(basis.byte_len() / 64)?;
        let spectra = dense(padded_to(x, -1, n.b.ints(&[width]))?, n.b.constant(basis).squeeze(&[1]));
        spectra.reshape(&[x.sizes(0, -1), n.b.ints(&[bins, 2])])
    } else {
        transform(x.unsqueeze(&[-1]), -2, width, true)
    };
    one(if height == 1 { rows } else { transform(rows, -3, height, false) })
}
