//! Convolution and pooling.

use super::prelude::*;

const POOLED: Types = &[DType::U8, DType::I8, DType::F16, DType::F32, DType::F64];

pub(super) const LINES: Lines = &[
    ("ArgMaxPool", POOLED, |n| pool(n, n.op::<ArgMaxPool>()?.window(), n.twin("MaxPool").unused_results(1, 0))),
    ("AveragePool", FLOATS, average_pool),
    ("Conv", FLOATS, |n| conv(n, &n.op()?)),
    ("ConvInteger", ANY, conv_integer),
    ("ConvTranspose", FLOATS, conv_transpose),
    ("MaxPool", POOLED, |n| pool(n, n.op::<MaxPool>()?.window(), n.twin("MaxPool"))),
    ("SumPool", FLOATS, sum_pool),
];

/// `twin` with a window's attributes, or else the node with its channels first.
fn windowed<'b>(n: &OurNode<'b>, window: Window, kernel: &[Dim], twin: Twin<'b>) -> Result<Form<'b>> {
    let x = n.input(0);
    if window.channels_last {
        let (rank, mut node, mut inputs) = (n.result().rank()?, (*n.node).clone(), n.inputs.clone());
        let to_first = Transpose::moving(rank, rank - 1, 1);
        (node.attrs, inputs[0]) = (node.attrs.with("channels_last", &false), x.apply(to_first.clone()));
        return Ok(Form::Formula(n.b.reapply(&node, &inputs).iter().map(|y| y.apply(to_first.inverse())).collect()));
    }
    // Explicit pads are what runtimes support best.
    let axes = x.dims().and_then(|dims| window.axes(window.split(&dims)?.2, kernel)).ok();
    let pads: Option<Vec<usize>> = axes.and_then(|axes| {
        axes.iter().map(|axis| axis.pad_before.size()).chain(axes.iter().map(|axis| axis.pad_after.size())).collect()
    });
    let twin = match (pads, window.auto_pad) {
        (Some(pads), _) => twin.with("pads", pads),
        (None, AutoPad::Explicit) => twin.list("pads", window.pads.to_vec()),
        (None, AutoPad::SameUpper) => twin.with("auto_pad", "SAME_UPPER".to_owned()),
        (None, AutoPad::SameLower) => twin.with("auto_pad", "SAME_LOWER".to_owned()),
    };
    // Opset 22 is the first to drop a last window that starts in the padding.
    let ceil_mode = window.ceil_mode && window.auto_pad == AutoPad::Explicit;
    twin.with("kernel_shape", kernel.iter().map(Dim::size).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty()))
        .list("strides", window.strides.to_vec())
        .list("dilations", if window.dilations.iter().all(|&step| step == 1) { &[] } else { window.dilations }.to_vec())
        .unless("ceil_mode", ceil_mode, false)
        .since_if(ceil_mode, 22)
        .done()
}

fn conv<'b>(n: &OurNode<'b>, op: &Conv) -> Result<Form<'b>> {
    let weight = n.input(1).ty().dims.unwrap_or_default();
    windowed(n, op.window(), weight.get(2..).unwrap_or_default(), n.namesake(&[]).unless("group", op.groups, 1))
}

/// ONNX Runtime takes one zero point for all filters, so one for each is taken off afterwards.
fn conv_integer<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let ([x, weight, x_zero, weight_zero], op) = (n.first(), n.op::<ConvInteger>()?);
    if weight_zero.is_absent() || weight_zero.ty().count().is(1) || op.channels_last {
        return conv(n, &op.conv());
    }
    let [products, sums] = [weight, weight.like(1.0).expand(weight.shape())].map(|w| n.reapply(&[x, w, x_zero]));
    formula(products - sums * along_axis(weight_zero.cast(DType::I32), sums, 1, 0)?)
}

fn conv_transpose<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let ConvTranspose { strides, dilations, crops, groups } = n.op()?;
    let (before, after) = crops.split_at(strides.len());
    let extra: Vec<i64> = after.iter().map(|crop| (-crop).max(0)).collect();
    if before.iter().any(|&crop| crop < 0) || extra.iter().zip(&strides).any(|(&extra, &step)| extra >= step as i64) {
        return n.expansion();
    }
    n.twin("ConvTranspose")
        .with("pads", Vec::from_iter(crops.iter().map(|&crop| crop.max(0))))
        .unless("output_padding", extra, vec![0; strides.len()])
        .with("strides", strides)
        .with("dilations", dilations)
        .unless("group", groups, 1)
        .done()
}

fn pool<'b>(n: &OurNode<'b>, window: Window, twin: Twin<'b>) -> Result<Form<'b>> {
    windowed(n, window, &n.attr::<Vec<Dim>>("kernel")?, twin)
}

fn average_pool<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let op = n.op::<AveragePool>()?;
    let twin = n.twin("AveragePool").unless("count_include_pad", op.count_padding, false);
    pool(n, op.window(), twin.since_if(op.dilations.iter().any(|&step| step > 1), 19))
}

/// A mean over every tap, times their number.
fn sum_pool<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (x, mut op) = (n.input(0).widened(), AveragePool { count_padding: true, ..n.op()? });
    let (rank, taps) = (op.kernel.len(), op.kernel.iter().map(|&size| size as f64).product::<f64>());
    if op.channels_last {
        return pool(n, op.window(), n.twin("AveragePool"));
    }
    if !std::mem::take(&mut op.ceil_mode) || op.auto_pad != AutoPad::Explicit {
        return formula((x.apply(op) * taps).cast(n.input(0).dtype()));
    }
    // Zeros make room for a last window that overhangs, which stays if it starts before the input ends.
    let list = |own: &[usize], first: usize, default| {
        Vec::from_iter((first..first + rank).map(|i| *own.get(i).unwrap_or(&default) as i64))
    };
    let [before, after, strides] =
        [list(&op.pads, 0, 0), list(&op.pads, rank, 0), list(&op.strides, 0, 1)].map(|all| n.b.ints(&all));
    let none = n.b.ints(&[0, 0]);
    let pads = Expr::concat(n.b, 0, &[none, before, none, after + strides - 1.0]);
    let means = x.apply_with(Pad { mode: PadMode::Constant }, &[pads]).apply(AveragePool { pads: Vec::new(), ..op });
    let (ends, axes) = ((x.sizes(2, END) + before + strides - 1.0) / strides, Vec::from_iter(2..2 + rank as i64));
    formula((means.apply_with(Slice {}, &[before * 0.0, ends, n.b.ints(&axes)]) * taps).cast(n.input(0).dtype()))
}
