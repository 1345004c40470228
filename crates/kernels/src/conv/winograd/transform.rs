//! The transforms along one axis, from Toom and Cook's interpolation at 0, at pairs of points ±p, and at infinity.

use crate::gemm::Destination;
use crate::simd::*;

/// The most points along one axis.
pub(super) const MAX_SIZE: usize = 8;

/// Evaluates `$body` with `$SIZE` as the constant that `$size` is.
macro_rules! with_size {
    ($size:expr, $SIZE:ident => $body:expr) => {
        match $size {
            4 => {
                const $SIZE: usize = 4;
                $body
            }
            6 => {
                const $SIZE: usize = 6;
                $body
            }
            _ => {
                const $SIZE: usize = 8;
                $body
            }
        }
    };
}
pub(super) use with_size;

/// The positive points for a transform of `size`. These were chosen for the least rounding error.
const fn points(size: usize) -> &'static [f32] {
    match size {
        4 => &[1.0],
        6 => &[0.625, 1.5],
        8 => &[0.5, 1.0, 2.0],
        _ => &[],
    }
}

/// The coefficients of the product of `x² - p²` over all points but number `except`, in powers of `x²`.
const fn even_product(size: usize, except: usize) -> [f32; MAX_SIZE / 2] {
    let (points, mut product, mut index) = (points(size), [1.0, 0.0, 0.0, 0.0], 0);
    while index < points.len() {
        let root = -points[index] * points[index];
        if index != except {
            product = [root * product[0], root * product[1] + product[0], root * product[2] + product[1], product[2]];
        }
        index += 1;
    }
    product
}

/// One over the product of a point's distances from the other finite points: for zero, and then for each pair.
const fn scales(size: usize) -> [f32; MAX_SIZE / 2] {
    let (points, mut scales, mut own) = (points(size), [0.0; MAX_SIZE / 2], 0);
    while own <= points.len() {
        let square = if own == 0 { 0.0 } else { points[own - 1] as f64 * points[own - 1] as f64 };
        let (mut product, mut other) = (if own == 0 { 1.0 } else { 2.0 * square }, 0);
        while other < points.len() {
            if other + 1 != own {
                product *= square - points[other] as f64 * points[other] as f64;
            }
            other += 1;
        }
        scales[own] = (1.0 / product) as f32;
        own += 1;
    }
    scales
}

/// `Σ coefficients[k] * d[first + 2k]` over `terms` terms, of which the last has a coefficient of one.
#[inline(always)]
fn every_other<V: Vector, const SIZE: usize>(d: &[V; SIZE], first: usize, coefficients: [f32; 4], terms: usize) -> V {
    let mut sum = d[first + 2 * (terms - 1)];
    for k in 0..terms - 1 {
        sum = d[first + 2 * k].mul_add(V::of(coefficients[k]), sum);
    }
    sum
}

/// Transforms `SIZE` inputs of `len` channels each, to rows that start at `to` and lie `step` apart.
///
/// # Safety
/// All of those must be in bounds. A row may be the input of the same index, but may overlap no other.
#[inline(always)]
pub(super) unsafe fn inputs<V: Vector, const SIZE: usize>(from: &[*const f32], to: *mut f32, step: usize, len: usize) {
    let (from, pairs): (&[_; SIZE], _) = (from.first_chunk().expect("there is an input for each point"), SIZE / 2 - 1);
    let products =
        const { [even_product(SIZE, 0), even_product(SIZE, 1), even_product(SIZE, 2), even_product(SIZE, 3)] };
    for_each_vector!(V, span in len => {
        let (mut d, mut v) = ([V::of(0.0); SIZE], [V::of(0.0); SIZE]);
        for i in 0..SIZE {
            // SAFETY: the caller vouches for the inputs.
            d[i] = unsafe { V::read_up_to(from[i].add(span.start), span.len()) };
        }
        (v[0], v[SIZE - 1]) = (every_other(&d, 0, products[3], pairs + 1), every_other(&d, 1, products[3], pairs + 1));
        for pair in 0..pairs {
            let (odd, even, p) = (every_other(&d, 1, products[pair], pairs), every_other(&d, 2, products[pair], pairs), points(SIZE)[pair]);
            (v[2 * pair + 1], v[2 * pair + 2]) = (odd.mul_add(V::of(p), even), odd.mul_add(V::of(-p), even));
        }
        for i in 0..SIZE {
            // SAFETY: the caller vouches for the rows.
            unsafe { v[i].write_up_to(to.add(i * step + span.start), span.len()) };
        }
    });
}

/// Turns `SIZE` rows of `len` channels, which start at `from` and lie `step` apart, into the first `kept` of `outputs`
/// results. Result `i` is row `row + i * row_step` of `to`. Gives a vector that is NaN somewhere unless all were finite.
///
/// # Safety
/// All of those must be in bounds. A result may be the row of the same index, but may overlap no other.
#[inline(always)]
pub(super) unsafe fn outputs<V: Vector, const SIZE: usize>(
    (from, step): (*const f32, usize),
    [outputs, kept]: [usize; 2],
    (to, row, row_step): (Destination, usize, usize),
    len: usize,
) -> V {
    let (pairs, mut probe) = (SIZE / 2 - 1, V::of(0.0));
    for_each_vector!(V, span in len => {
        let mut m = [V::of(0.0); SIZE];
        for i in 0..SIZE {
            // SAFETY: the caller vouches for the rows.
            m[i] = unsafe { V::read_up_to(from.add(i * step + span.start), span.len()) };
        }
        for pair in 0..pairs {
            (m[2 * pair + 1], m[2 * pair + 2]) = (m[2 * pair + 1] + m[2 * pair + 2], m[2 * pair + 1] - m[2 * pair + 2]);
        }
        let mut total = V::of(0.0);
        // The bound is constant so that this unrolls, and the powers fold.
        for i in 0..SIZE - 1 {
            if i < kept {
                let mut y = if i == 0 { m[0] } else if i + 1 == outputs { m[SIZE - 1] } else { V::of(0.0) };
                for pair in 0..pairs {
                    y = m[2 * pair + 1 + i % 2].mul_add(V::of(const { powers(SIZE) }[pair][i]), y);
                }
                total += y;
                // SAFETY: the caller vouches for the results.
                unsafe { to.store([[y]], [row + i * row_step, span.start], span.len()) };
            }
        }
        probe = total.mul_add(V::of(0.0), probe);
    });
    probe
}

/// Transforms what the inputs are multiplied by, of `len` channels each, to `SIZE` rows that start at `to`, `step` apart.
///
/// # Safety
/// All of those must be in bounds. A row may be the factor of the same index, but may overlap no other.
#[inline(always)]
pub(super) unsafe fn factors<V: Vector, const SIZE: usize>(from: &[*const f32], to: *mut f32, step: usize, len: usize) {
    let pairs = SIZE / 2 - 1;
    for_each_vector!(V, span in len => {
        let mut m = [V::of(0.0); SIZE];
        for i in 0..SIZE - 1 {
            if i < from.len() {
                // SAFETY: the caller vouches for the factors.
                let y = unsafe { V::read_up_to(from[i].add(span.start), span.len()) };
                (m[0], m[SIZE - 1]) = (if i == 0 { y * V::of(const { scales(SIZE) }[0]) } else { m[0] }, y);
                for pair in 0..pairs {
                    let at = 2 * pair + 1 + i % 2;
                    let coefficient = V::of(const { powers(SIZE) }[pair][i] * const { scales(SIZE) }[pair + 1]);
                    m[at] = if i < 2 { y * coefficient } else { y.mul_add(coefficient, m[at]) };
                }
            }
        }
        for pair in 0..pairs {
            (m[2 * pair + 1], m[2 * pair + 2]) = (m[2 * pair + 1] + m[2 * pair + 2], m[2 * pair + 1] - m[2 * pair + 2]);
        }
        for i in 0..SIZE {
            // SAFETY: the caller vouches for the rows.
            unsafe { m[i].write_up_to(to.add(i * step + span.start), span.len()) };
        }
    });
}

const fn powers(size: usize) -> [[f32; MAX_SIZE]; 3] {
    let (mut powers, mut at) = ([[1.0; MAX_SIZE]; 3], 0);
    while at < points(size).len() * (MAX_SIZE - 1) {
        let (pair, power) = (at / (MAX_SIZE - 1), at % (MAX_SIZE - 1));
        powers[pair][power + 1] = powers[pair][power] * points(size)[pair];
        at += 1;
    }
    powers
}
