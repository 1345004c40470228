//! Fourier transforms, windows and mel filters.

use std::f64::consts::{LN_10, TAU};

use porcini_ir::Attrs;

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("BlackmanWindow", |n| cosine_window(n, [0.42, 0.5, 0.08])),
    ("DFT", dft),
    ("HammingWindow", |n| match n.opset {
        29.. => cosine_window(n, [n.attr_or("alpha", 0.54)?, n.attr_or("beta", 0.46)?, 0.0]),
        _ => cosine_window(n, [25.0 / 46.0, 21.0 / 46.0, 0.0]),
    }),
    ("HannWindow", |n| cosine_window(n, [0.5, 0.5, 0.0])),
    ("MelWeightMatrix", mel_weights),
    ("STFT", stft),
];

/// Up to this frame length, a convolution on the fast kernels beats an FFT of each frame.
const SHORT_FRAME: i64 = 512;

fn dft<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let axis = match n.opset {
        20.. => n.input(2).given().unwrap_or(n.b.ints(&[-2])),
        _ => n.b.ints(&[n.attr_or("axis", 1)?]),
    };
    let op = DFT { inverse: n.attr_or("inverse", false)?, onesided: n.attr_or("onesided", false)? };
    one(n.input(0).apply_with(op, &[axis, n.input(1)]))
}

fn stft<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [signal, step, window, length] = n.first();
    // PyTorch's exporters leave out the axis of parts.
    let x = with_rank(if signal.ty().rank() == Some(2) { signal.unsqueeze(&[2]) } else { signal }, 3)?.widened();
    let (step, length) = (step.cast(DType::I64).flat(), length.given().map(|length| length.cast(DType::I64).flat()));
    let length = length.or(window.given().map(|window| window.size(0))).unwrap_or(x.size(1));
    let window = window.given().map_or(x.like(1.0).expand(length), |window| window.cast(x.dtype()).reshape(&[length]));
    let (length, onesided) = (window.size(0), n.attr_or("onesided", true)?);
    ensure!(step.known_int().is_none_or(|step| step > 0), "`frame_step` must be positive");
    let spectra = match (length.known_int(), step.known_int(), x.size(2).known_int()) {
        (Some(length @ 1..=SHORT_FRAME), Some(step), Some(1)) => {
            let bins = if onesided { length / 2 + 1 } else { length };
            let filters = n.b.constant(idioms::fourier_basis(x.dtype(), bins as usize, length as usize)?) * window;
            let conv = Conv::from_attrs(&Attrs::default().with("strides", &vec![step]))?;
            let y = x.transpose([0, 2, 1]).apply_with(conv, &[filters]).transpose([0, 2, 1]);
            y.reshape(&[y.sizes(0, 2), n.b.ints(&[bins, 2])])
        }
        _ => {
            let starts = ((x.size(1) - length + step) / step).count_up() * step;
            let frames = x.gather(1, starts.unsqueeze(&[1]) + length.count_up()) * window.unsqueeze(&[1]);
            frames.apply_with(DFT { inverse: false, onesided }, &[n.b.ints(&[2])])
        }
    };
    one(spectra.cast(signal.dtype()))
}

fn output_dtype(n: &OnnxNode) -> Result<DType> {
    Ok(n.dtype_attr("output_datatype")?.unwrap_or(DType::F32))
}

fn cosine_window<'b>(n: &OnnxNode<'b>, [a0, a1, a2]: [f64; 3]) -> Result<Exprs<'b>> {
    let size = n.input(0).cast(DType::I64);
    let period = if n.attr_or("periodic", true)? { size } else { size - 1.0 };
    let angle = size.count_up().cast(DType::F64) * TAU / period.cast(DType::F64);
    one((a0 - a1 * angle.cos() + a2 * (angle * 2.0).cos()).cast(output_dtype(n)?))
}

/// Triangles whose corners are whole bins, spaced evenly on the mel scale.
fn mel_weights<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    const MELS_PER_LOG: f64 = 2595.0 / LN_10;
    let [bands, length] = n.first().map(|x| x.cast(DType::I64));
    let [_, _, rate, low, high] = n.first().map(|x| x.cast(DType::F64));
    let [low, high] = [low, high].map(|hertz| (hertz / 700.0).apply(Log1p {}) * MELS_PER_LOG);
    let mels = (bands + 2.0).count_up().cast(DType::F64) * ((high - low) / (bands + 2.0).cast(DType::F64)) + low;
    let corners = ((mels / MELS_PER_LOG).apply(Expm1 {}) * 700.0 * (length + 1.0).cast(DType::F64) / rate).floor();
    let [left, peak, right] = [(0, -2), (1, -1), (2, END)].map(|(start, end)| corners.slice(0, start, end));
    let bin = (length / 2.0 + 1.0).count_up().cast(DType::F64).unsqueeze(&[1]);
    let slope = bin.less(peak).select((bin - left) / (peak - left), (right - bin) / (right - peak));
    one(bin.equal(peak).select(bin.like(1.0), slope.relu()).cast(output_dtype(n)?))
}
