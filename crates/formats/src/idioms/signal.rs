//! The Fourier transform as a product.

use std::f64::consts::TAU;

use super::prelude::*;

/// The filters that give the real part, then the imaginary part, of each bin.
pub fn fourier_basis(dtype: DType, bins: usize, length: usize) -> Result<Tensor> {
    let tap = |filter: usize, time: usize| {
        let angle = TAU * (filter / 2 * time % length) as f64 / length as f64;
        if filter.is_multiple_of(2) { angle.cos() } else { -angle.sin() }
    };
    let taps: Vec<f64> = (0..2 * bins * length).map(|at| tap(at / length, at % length)).collect();
    Tensor::from_numbers(dtype, &[2 * bins, 1, length], &taps)
}
