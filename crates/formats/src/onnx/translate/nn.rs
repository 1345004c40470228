//! Convolution, softmax and normalisation.

use porcini_ir::Attrs;

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("BatchNormalization", batch_norm),
    ("Conv", conv),
    ("GroupNormalization", group_norm),
    ("Hardmax", |n| across_axis(n, hardmax)),
    ("InstanceNormalization", |n| n.apply(GroupNormalization { groups: None, epsilon: n.attr_or("epsilon", 1e-5)? })),
    ("LRN", local_response_norm),
    ("LayerNormalization", layer_norm),
    ("LogSoftmax", |n| across_axis(n, |x, axis| Ok(x.apply(LogSoftmax { axis })))),
    ("LpNormalization", lp_normalization),
    ("MeanVarianceNormalization", mean_variance_norm),
    ("RMSNormalization", rms_norm),
    ("Softmax", |n| across_axis(n, |x, axis| Ok(x.apply(Softmax { axis })))),
];

/// The attributes that every sliding window has.
pub(super) fn window(n: &OnnxNode) -> Result<Attrs> {
    let (auto_pad, pads) = match n.attr::<Option<String>>("auto_pad")?.as_deref() {
        None | Some("NOTSET" | "") => (AutoPad::Explicit, n.attr::<Option<Vec<usize>>>("pads")?),
        Some("VALID") => (AutoPad::Explicit, None),
        Some("SAME_UPPER") => (AutoPad::SameUpper, None),
        Some("SAME_LOWER") => (AutoPad::SameLower, None),
        Some(other) => bail!("{other:?} is not a value of `auto_pad`"),
    };
    n.ignore(&["pads"]);
    let list = |name| n.attr::<Option<Vec<usize>>>(name);
    let attrs = Attrs::default().with("strides", &list("strides")?).with("dilations", &list("dilations")?);
    Ok(attrs.with("pads", &pads).with("auto_pad", &auto_pad))
}

pub(super) fn pool_window(n: &OnnxNode) -> Result<Attrs> {
    // Ceil mode is defined for explicit pads alone.
    let ceil_mode = n.attr_or("ceil_mode", false)? && n.attr::<Option<String>>("auto_pad")?.as_deref() != Some("VALID");
    Ok(window(n)?.with("kernel", &n.attr::<Vec<usize>>("kernel_shape")?).with("ceil_mode", &ceil_mode))
}

pub(super) fn conv_op(n: &OnnxNode, weight: Expr) -> Result<Conv> {
    if let (Some(kernel), Some(shape)) = (n.attr::<Option<Vec<usize>>>("kernel_shape")?, weight.ty().shape()) {
        ensure!(shape.get(2..) == Some(&kernel), "`kernel_shape` is {kernel:?}, but the weight is {}", weight.ty());
    }
    Conv::from_attrs(&window(n)?.with("groups", &n.attr_or("group", 1usize)?))
}

fn conv<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    n.apply(conv_op(n, n.input(1))?)
}

fn across_axis<'b>(n: &OnnxNode<'b>, op: impl Fn(Expr<'b>, i64) -> Result<Expr<'b>>) -> Result<Exprs<'b>> {
    let (x, axis) = (n.input(0), n.attr_or("axis", if n.opset >= 13 { -1 } else { 1 })?);
    one(across_axis_as_of(n.opset, x, axis, op)?)
}

/// Before opset 13, softmax and its kin span every axis from `axis` on.
pub(super) fn across_axis_as_of<'b>(
    opset: i64,
    x: Expr<'b>,
    axis: i64,
    op: impl Fn(Expr<'b>, i64) -> Result<Expr<'b>>,
) -> Result<Expr<'b>> {
    let is_last = x.ty().rank().map(|rank| axis_index(axis, rank).map(|index| index + 1 == rank)).transpose()?;
    if opset >= 13 || axis == -1 || is_last == Some(true) {
        return op(x, axis);
    }
    Ok(op(flatten(x, axis), -1)?.reshape(&[x.shape()]))
}

fn hardmax(x: Expr<'_>, axis: i64) -> Result<Expr<'_>> {
    let places = along(x.size(axis).count_up(), axis_index(axis, x.rank()?)? as i64, x.rank()? as i64);
    Ok(x.apply(ArgMax { axis, keep_dims: true, smallest: false, last: false }).equal(places).cast(x.dtype()))
}

fn batch_norm<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    // The statistics' shapes tell this.
    n.ignore(&["spatial"]);
    let (op, momentum) = (BatchNormalization { epsilon: n.attr_or("epsilon", 1e-5)? }, n.attr_or("momentum", 0.9)?);
    let is_training = if n.opset >= 14 { n.flag("training_mode")? } else { n.wants_output(1) };
    if !is_training {
        return n.apply(op);
    }
    let [x, scale, bias, old_mean, old_variance] = n.first();
    let axes = Vec::from_iter([0].into_iter().chain(1 + scale.rank()? as i64..x.rank()? as i64));
    let [mean, variance] = moments(x.widened(), &axes).map(|moment| moment.reshape(&[scale.shape()]));
    let running = |old: Expr<'b>, new: Expr<'b>| old.cast(new.dtype()) * momentum + new * (1.0 - momentum);
    let statistics = [running(old_mean, mean), running(old_variance, variance), mean, variance];
    let y = x.apply_with(op, &[scale, bias, mean, variance]);
    all([y].into_iter().chain(statistics.map(|statistic| statistic.cast(old_mean.dtype()))))
}

fn mean_variance_norm<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (axes, epsilon) = (n.attr_or("axes", vec![0i64, 2, 3])?, n.attr_or("epsilon", 1e-9)?);
    let axes = if axes.is_empty() { Vec::from_iter(0..n.input(0).rank()? as i64) } else { axes };
    formula(n, |x| {
        let [mean, variance] = moments(x, &axes);
        (x - mean) / (variance.sqrt() + epsilon)
    })
}

fn local_response_norm<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (x, size) = (n.input(0), n.attr::<i64>("size")?);
    let numbers = [n.attr_or("bias", 1.0)?, n.attr_or("alpha", 1e-4)? / size as f64, n.attr_or("beta", 0.75)?];
    one(response_norm(x.widened(), size, numbers)?.cast(x.dtype()))
}

/// Before opset 21, the scale and the bias have one element for each group.
fn group_norm<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    n.ignore(&["stash_type"]);
    let ([x, scale, bias], groups) = (n.first(), n.attr::<usize>("num_groups")?);
    let by_channel = |list: Expr<'b>| match n.opset {
        21.. => list,
        _ => list.unsqueeze(&[1]).expand(x.size(1) / list.size(0)).reshape(&[x.size(1)]),
    };
    let op = GroupNormalization { groups: Some(groups), epsilon: n.attr_or("epsilon", 1e-5)? };
    one(x.apply_with(op, &[by_channel(scale), by_channel(bias)]))
}

fn layer_norm<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    // This is the type of the outputs alone: statistics are always worked out in at least f32.
    let stash = n.dtype_attr("stash_type")?.unwrap_or(DType::F32);
    let (axis, epsilon) = (n.attr_or("axis", -1)?, n.attr_or("epsilon", 1e-5)?);
    let mut outputs = n.apply(LayerNormalization { axis, epsilon })?;
    if n.wants_output(1) {
        let (x, axes) = (n.input(0).widened(), trailing_axes(n.input(0), axis)?);
        let [mean, variance] = moments(x, &axes);
        outputs.extend([mean, 1.0 / (variance + epsilon).sqrt()].map(|statistic| statistic.cast(stash)));
    }
    Ok(outputs)
}

pub(super) fn rms_norm<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    n.ignore(&["stash_type"]);
    let [x, scale] = n.first();
    let op = RMSNormalization { axis: n.attr_or("axis", -1)?, epsilon: n.attr_or("epsilon", 1e-5)? };
    one(x.apply_with(op, &[scale]).cast(scale.dtype()))
}

/// The `p`-norm, in which `sum` decides what is summed.
pub(super) fn lp_norm<'b>(n: &OnnxNode<'b>, x: Expr<'b>, sum: impl FnOnce(Expr<'b>) -> Expr<'b>) -> Result<Expr<'b>> {
    p_norm(x, n.attr_or("p", 2i64)? as f64, sum)
}

fn lp_normalization<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (x, axis) = (n.input(0).widened(), n.attr_or("axis", -1)?);
    let norm = lp_norm(n, x, |powers| powers.sum(&[axis]))?;
    formula(n, |x| x / norm.equal(x.like(0.0)).select(x.like(1.0), norm))
}
