//! Operators that change the spatial sizes by resampling or by a transposed convolution.

use super::nn::conv_op;
use super::prelude::*;

pub(super) const TABLE: Table = &[("ConvTranspose", conv_transpose), ("Resize", resize), ("Upsample", upsample)];

fn conv_transpose<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (x, weight) = (n.input(0), n.input(1));
    let (conv, weight_dims) = (conv_op(n, weight)?, weight.dims()?);
    let rank = weight_dims.len().saturating_sub(2);
    let per_axis = |name: &str, list: Vec<usize>, len: usize, default: usize| {
        ensure!(list.is_empty() || list.len() == len, "`{name}` needs {len} entries, got {list:?}");
        ensure!(list.iter().all(|&entry| entry < 1 << 24), "`{name}` is out of range: {list:?}");
        Ok::<_, porcini_tensor::Error>(if list.is_empty() { vec![default; len] } else { list })
    };
    let (strides, dilations) =
        (per_axis("strides", conv.strides, rank, 1)?, per_axis("dilations", conv.dilations, rank, 1)?);
    let extra = per_axis("output_padding", n.attr_or("output_padding", Vec::new())?, rank, 0)?;
    let mut crops: Vec<i64> = per_axis("pads", conv.pads, 2 * rank, 0)?.into_iter().map(|pad| pad as i64).collect();
    let wanted = n.attr::<Option<Vec<i64>>>("output_shape")?;
    let known = |dim: Option<&porcini_ir::Dim>| {
        dim.and_then(|dim| dim.known())
            .ok_or_else(|| error!(Unsupported: "these sizes must be known when the model loads"))
    };
    for axis in 0..rank {
        let (stride, extra) = (strides[axis] as i64, extra[axis] as i64);
        let overlap = (known(weight_dims.get(axis + 2))? - 1) * dilations[axis] as i64 + 1 + extra - stride;
        let total = match wanted.as_ref().and_then(|shape| shape.iter().rev().nth(rank - 1 - axis)) {
            Some(size) => Some((known(x.dims()?.get(axis + 2))? * stride + overlap).saturating_sub(*size)),
            None => (conv.auto_pad != AutoPad::Explicit).then_some(overlap),
        };
        if let Some(total) = total {
            // An output that is longer than the kernel reaches is extended at its end.
            let shared = total.max(0);
            crops[axis] = if conv.auto_pad == AutoPad::SameUpper { shared / 2 } else { shared - shared / 2 };
            crops[rank + axis] = total - crops[axis];
        }
        crops[rank + axis] -= extra;
    }
    n.apply(ConvTranspose { strides, dilations, crops, groups: conv.groups })
}

/// Upsample, and Resize in opset 10, have no choice of alignment.
fn upsample<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let scales = match n.attr::<Option<Vec<f64>>>("scales")? {
        Some(scales) => n.b.constant(Tensor::from_numbers(DType::F32, &[scales.len()], &scales)?),
        None => n.input(1),
    };
    let shrinks = scales
        .ty()
        .as_constant()
        .is_some_and(|scales| scales.numbers::<f64>().is_ok_and(|all| all.iter().any(|&x| x < 1.0)));
    let interpolation = interpolation(n, if shrinks { Interpolation::Ceil } else { Interpolation::Floor })?;
    let op = resizing(interpolation, Alignment::Asymmetric)?;
    let absent = Expr::absent(n.b);
    one(resize_axes(n.input(0), None, &Amounts { scales, sizes: absent, region: absent }, &op)?)
}

fn interpolation(n: &OnnxNode, nearest: Interpolation) -> Result<Interpolation> {
    match n.attr::<Option<String>>("mode")?.as_deref() {
        None | Some("nearest") => Ok(nearest),
        Some("linear" | "bilinear") => Ok(Interpolation::Linear),
        Some("cubic") => Ok(Interpolation::Cubic),
        Some(other) => bail!("{other:?} is not a value of `mode`"),
    }
}

fn resize<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    if n.opset < 11 {
        return upsample(n);
    }
    let op = ResizeAxis {
        axis: 0,
        interpolation: interpolation(n, n.attr_or("nearest_mode", Interpolation::RoundPreferFloor)?)?,
        alignment: n.attr_or("coordinate_transformation_mode", Alignment::HalfPixel)?,
        cubic_coefficient: n.attr_or("cubic_coeff_a", -0.75)?,
        exclude_outside: n.attr_or("exclude_outside", false)?,
        antialias: n.attr_or("antialias", false)?,
        extrapolation: n.attr_or("extrapolation_value", 0.0)?,
    };
    let (x, axes, absent) = (n.input(0), n.attr::<Option<Vec<i64>>>("axes")?, Expr::absent(n.b));
    let [region, scales, sizes] = [1, 2, 3].map(|i| if n.input(i).ty().count().is(0) { absent } else { n.input(i) });
    let region = if op.alignment == Alignment::CropAndResize { region } else { absent };
    let mut amounts = Amounts { scales: if sizes.is_absent() { scales } else { absent }, sizes, region };
    let policy = n.attr_or("keep_aspect_ratio_policy", "stretch".to_owned())?;
    if policy != "stretch" && !sizes.is_absent() {
        let own = axes.as_ref().map_or(x.shape(), |axes| x.shape().gather(0, n.b.ints(axes))).cast(DType::F64);
        let ratios = sizes.cast(DType::F64) / own;
        let scale = match &*policy {
            "not_larger" => ratios.apply(ReduceMin { keep_dims: true }),
            "not_smaller" => ratios.apply(ReduceMax { keep_dims: true }),
            other => bail!("{other:?} is not a value of `keep_aspect_ratio_policy`"),
        };
        (amounts.scales, amounts.sizes) = (scale.expand(sizes.shape()), (scale * own + 0.5).floor().cast(DType::I64));
    }
    one(resize_axes(x, axes, &amounts, &op)?)
}
