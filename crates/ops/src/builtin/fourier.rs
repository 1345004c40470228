//! The discrete Fourier transform.

use std::sync::Arc;

use rustfft::algorithm::{BluesteinsAlgorithm, Radix4};
use rustfft::num_complex::Complex64;
use rustfft::{Fft, FftDirection, FftPlanner};

use super::prelude::*;
use super::reduce::lines;
use super::{Pad, PadMode};

family!(primitive: [DFT]);

op! {
    /// The Fourier transform along `axis`, of the signal cut or padded with zeros to `length`. The last axis holds a
    /// real part and perhaps an imaginary one.
    DFT(x, axis: const_input, length: optional const_input) -> (y) {
        /// Whether to transform back, which also divides by the length.
        inverse: bool = false,
        /// Whether the signal is real, and the spectrum leaves out the half that mirrors the other.
        onesided: bool = false,
    }
}

impl DFT {
    fn gives_real(&self) -> bool {
        self.inverse && self.onesided
    }

    /// The length of the transform, if none is given and the axis has this size.
    fn default_length(&self, size: &Dim) -> Dim {
        if self.gives_real() { &(size + size) - &Dim::Known(2) } else { size.clone() }
    }
}

impl Primitive for DFT {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, DType::is_float, "floats")?;
        let x = cx.input(0);
        let Some(dims) = &x.dims else { return one(x.without_value()) };
        let Some((parts, signal)) = dims.split_last().filter(|(parts, _)| matches!(parts.known(), None | Some(1 | 2)))
        else {
            bail!("the last axis of {x} must have size 1 or 2")
        };
        ensure!(!(self.onesided && !self.inverse && parts.is(2)), "a complex signal has no one-sided spectrum");
        let mut result: Dims = unknown_dims(signal.len()).collect();
        if let Some(axis) = cx.size(1)?.known() {
            let axis = axis_index(axis, dims.len())?;
            ensure!(axis < signal.len(), "the last axis holds the parts of a number, and cannot be transformed");
            let length = if cx.optional(2).is_some() { cx.size(2)? } else { self.default_length(&dims[axis]) };
            ensure!(length.known().is_none_or(|length| length > 0), "the length must be positive, not {length}");
            let half = &length.div_floor(&Dim::Known(2)) + &Dim::Known(1);
            result = signal.into();
            result[axis] = if self.onesided && !self.inverse { half } else { length };
        }
        result.push(Dim::Known(if self.gives_real() { 1 } else { 2 }));
        one(x.with_dims(result))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let (x, shape) = (cx.input(0), cx.shape()?);
        let (axis, last) = (axis_index(cx.input(1).item::<i128>()? as i64, x.rank())?, x.rank() - 1);
        let length = match cx.optional(2) {
            Some(length) => length.item::<i128>()? as usize,
            None if self.inverse => shape[axis],
            None => x.shape()[axis],
        };
        let (elements, mut results) = (x.numbers::<f64>()?, f64::zeros(shape.iter().product())?);
        let read = |at: usize| match x.shape()[last] {
            1 => Complex64::from(elements[at]),
            _ => Complex64::new(elements[2 * at], elements[2 * at + 1]),
        };
        let direction = if self.inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let fft = if cfg!(feature = "simd-fft") {
            FftPlanner::new().plan_fft(length, direction)
        } else {
            compact_fft(length, direction)
        };
        let (mut signal, mut scratch) = (Vec::new(), vec![Complex64::ZERO; fft.get_inplace_scratch_len()]);
        let scale = if self.inverse { 1.0 / length as f64 } else { 1.0 };
        for (line, places) in lines(&x.shape()[..last], axis).zip(lines(&shape[..last], axis)) {
            signal.clear();
            signal.extend(line.into_iter().map(read));
            signal.resize(length, Complex64::ZERO);
            if self.gives_real() {
                (length / 2 + 1..length).for_each(|k| signal[k] = signal[length - k].conj());
            }
            fft.process_with_scratch(&mut signal, &mut scratch);
            for (at, number) in places.into_iter().zip(&signal) {
                let parts = [number.re * scale, number.im * scale];
                results[at * shape[last]..][..shape[last]].copy_from_slice(&parts[..shape[last]]);
            }
        }
        cx.result(&results)
    }
}

/// Two algorithms that serve every length in O(n log n), with a fraction of the code that the planner chooses among.
fn compact_fft(length: usize, direction: FftDirection) -> Arc<dyn Fft<f64>> {
    if length.is_power_of_two() {
        return Arc::new(Radix4::new(length, direction));
    }
    Arc::new(BluesteinsAlgorithm::new(length, compact_fft((2 * length - 1).next_power_of_two(), direction)))
}

gradients! {
    // The transform the other way, cut or padded to the operand's shape.
    DFT: |op, g| {
        let (x, dy) = (g.x(0), g.dy().widened());
        let axis = g.x(1).cast(DType::I64).only() % x.shape().size(0).only();
        let length = g.x(2).given().unwrap_or_else(|| if op.inverse { dy } else { x }.shape().gather(0, axis)).cast(DType::I64).only();
        let back = dy.apply_with(DFT { inverse: !op.inverse, onesided: op.gives_real() }, &[axis, length]);
        let mut dx = if op.inverse { back / length.cast(dy.dtype()) } else { back * length.cast(dy.dtype()) };
        if op.gives_real() {
            // All but the constant and the fastest term stand for their mirror images too.
            let (terms, one) = ((length / 2.0 + 1.0).count_up(), length.like(1.0));
            let counts = ((terms * 2.0) % length).min(one) + 1.0;
            let along = x.shape().size(0).only().count_up().equal(axis).select(terms.shape(), one);
            dx = dx * counts.cast(dy.dtype()).reshape(&[along]);
        }
        let pads = Expr::concat(g.b, 0, &[x.shape() * 0.0, x.shape() - dx.shape()]);
        [dx.apply_with(Pad { mode: PadMode::Constant }, &[pads]).cast(x.dtype())]
    };
}

#[test]
fn the_compact_transform_agrees_with_the_planned_one() {
    for (length, direction) in (1..70).flat_map(|n| [(n, FftDirection::Forward), (n, FftDirection::Inverse)]) {
        let mut ours = Vec::from_iter((0..length).map(|i| Complex64::new((i as f64).sin(), (i % 3) as f64)));
        let mut planned = ours.clone();
        compact_fft(length, direction).process(&mut ours);
        FftPlanner::new().plan_fft(length, direction).process(&mut planned);
        assert!(ours.iter().zip(planned).all(|(a, b)| (a - b).norm() < 1e-10), "{length}");
    }
}
