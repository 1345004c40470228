//! Resizing images.

use super::prelude::*;

/// The operands that say how much to resize. Any may be absent.
pub struct Amounts<'b> {
    /// The factor for each axis.
    pub scales: Expr<'b>,
    /// The new size of each axis.
    pub sizes: Expr<'b>,
    /// Where each axis starts, then where each ends, as fractions.
    pub region: Expr<'b>,
}

/// Which of TensorFlow's ways an image is resized in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resampling {
    /// Whether it takes the nearest element, and does not interpolate linearly.
    pub nearest: bool,
    /// Whether the centres of the outer elements line up.
    pub align_corners: bool,
    /// Whether their edges do. With neither, the first elements line up.
    pub half_pixel: bool,
}

/// Resizes some axes, such as 1 and 2 of an NHWC image, to a list of sizes.
pub fn resize<'b>(x: Expr<'b>, axes: &[i64], sizes: Expr<'b>, how: Resampling) -> Result<Expr<'b>> {
    ensure!(!(how.align_corners && how.half_pixel), "corners and half pixels cannot both be aligned");
    let alignment = match (how.align_corners, how.half_pixel) {
        (true, _) => Alignment::AlignCorners,
        (_, true) => Alignment::HalfPixel,
        _ => Alignment::Asymmetric,
    };
    let interpolation = match (how.nearest, alignment) {
        (false, _) => Interpolation::Linear,
        (true, Alignment::Asymmetric) => Interpolation::Floor,
        (true, _) => Interpolation::RoundPreferCeil,
    };
    let absent = Expr::absent(x.builder());
    let amounts = Amounts { scales: absent, sizes: int_list(sizes), region: absent };
    resize_axes(x, Some(axes.to_vec()), &amounts, &resizing(interpolation, alignment)?)
}

/// The operator with its other settings at their defaults. [`resize_axes`] sets its axis.
pub fn resizing(how: Interpolation, alignment: Alignment) -> Result<ResizeAxis> {
    ResizeAxis::from_attrs(
        &Attrs::default().with("axis", &0i64).with("interpolation", &how).with("alignment", &alignment),
    )
}

/// Applies `op` to each of some axes, or of all, that changes.
pub fn resize_axes<'b>(
    x: Expr<'b>,
    axes: Option<Vec<i64>>,
    amounts: &Amounts<'b>,
    op: &ResizeAxis,
) -> Result<Expr<'b>> {
    let Amounts { scales, sizes, region } = *amounts;
    let listed = sizes.given().or(scales.given()).ok_or_else(|| error!("needs `scales` or `sizes`"))?.ty().count();
    let axes = match axes {
        Some(axes) => axes,
        None => Vec::from_iter(
            0..x.rank().or_else(|error| listed.size().ok_or(error))?.min(porcini_tensor::MAX_RANK) as i64,
        ),
    };
    let (b, count) = (x.builder(), axes.len() as i64);
    ensure!(listed.equals(&count.into()) != Some(false), "{listed} scales or sizes do not fit {count} axes");
    let mut y = if op.is_nearest() {
        x
    } else if x.dtype().is_float() {
        x.widened()
    } else {
        x.cast(DType::F32)
    };
    // The last axis goes first, while there is least to compute.
    for (i, axis) in (0..count).rev().zip(axes.into_iter().rev()) {
        let entry = |list: Expr<'b>, at: &[i64]| list.given().map_or(list, |list| list.gather(0, b.ints(at)));
        let (own, scale, region) = (x.size(axis), entry(scales, &[i]), entry(region, &[i, count + i]));
        let size = entry(sizes, &[i]).given().unwrap_or_else(|| scaled_size(own, scale));
        let is_same = own.equal(size).ty().elements().is_some_and(|same| same.iter().all(|same| same.is(1)));
        let is_unscaled = scale.is_absent() || number(scale) == Some(1.0);
        if !(is_same && is_unscaled && region.is_absent() && op.alignment != Alignment::TfHalfPixelForNn) {
            y = y.apply_with(ResizeAxis { axis, ..op.clone() }, &[size, scale, region]);
        }
    }
    Ok(if y.dtype().is_float() && x.dtype().is_int() { saturated(y.apply(Round {}), x.dtype()) } else { y }
        .cast(x.dtype()))
}

fn number(x: Expr) -> Option<f64> {
    x.ty().as_constant()?.item().ok()
}

/// `floor(size * scale)`, in integers where that is exact, so that the size stays symbolic.
fn scaled_size<'b>(size: Expr<'b>, scale: Expr<'b>) -> Expr<'b> {
    match number(scale).and_then(|scale| {
        (0..7).map(|shift| (scale * f64::from(1 << shift), 1 << shift)).find(|(top, _)| top.fract() == 0.0)
    }) {
        Some((top, bottom)) if top < 65536.0 => size * top / f64::from(bottom),
        _ => (size.cast(DType::F32) * scale.cast(DType::F32)).floor().cast(DType::I64),
    }
}
