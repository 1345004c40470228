//! Pooling, and taking an image apart into its windows.

use porcini_ir::Attrs;

use super::conv::{explicit, padding, per_axis};
use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("AdaptiveAvgPool1D", |n| adaptive(n, 1, false)),
    ("AdaptiveAvgPool2D AdaptiveAvgPool2DExt", |n| adaptive(n, 2, false)),
    ("AdaptiveAvgPool3D AdaptiveAvgPool3DExt", |n| adaptive(n, 3, false)),
    ("AdaptiveMaxPool2D", |n| n.tuple(adaptive(n, 2, true)?)),
    ("AdaptiveMaxPool3D", |n| n.tuple(adaptive(n, 3, true)?)),
    ("AvgPool", |n| n.unary(AveragePool::from_attrs(&layer(n, 2)?)?)),
    ("AvgPool1D", |n| average_function(n, 1)),
    ("AvgPool2D", |n| average_function(n, 2)),
    ("AvgPool3D", |n| average(n, layer(n, 3)?, NO_INPUT)),
    ("AvgPool3DExt", |n| average_function(n, 3)),
    ("Im2Col", columns),
    ("MaxPool", |n| n.unary(MaxPool::from_attrs(&layer(n, 2)?)?)),
    ("MaxPool3D", |n| n.unary(MaxPool::from_attrs(&layer(n, 3)?)?)),
    ("MaxPool3DWithArgmax", |n| with_places(n, 3)),
    ("MaxPoolWithArgmaxV2 MaxPoolWithIndices", |n| with_places(n, 2)),
    ("MaxPoolWithMask", |n| n.tuple(with_places(n, 2)?.into_iter().take(1))),
];

fn window(n: &MindNode, rank: usize, padding: Padding, dilations: Vec<usize>, ceil_mode: usize) -> Result<Attrs> {
    let (kernel, strides) = (per_axis(n, 1, "kernel_size ksize", rank)?, per_axis(n, 2, "strides", rank)?);
    let strides = if strides.is_empty() { kernel.clone() } else { strides };
    let ceil_mode = n.get_or(ceil_mode, "ceil_mode", false)? && padding != Padding::Same;
    let sliding = Sliding { strides, dilations, padding, ceil_mode };
    Ok(sliding.attrs(false).with("kernel", &kernel).with("ceil_mode", &ceil_mode))
}

fn layer(n: &MindNode, rank: usize) -> Result<Attrs> {
    require_channels_first(n, 4)?;
    window(n, rank, padding(n, 3, rank)?, Vec::new(), NO_INPUT)
}

fn average_function<'b>(n: &MindNode<'b>, rank: usize) -> Result<Exprs<'b>> {
    average(n, window(n, rank, explicit(n, 3, "", rank)?, Vec::new(), 4)?, 5)
}

/// From `index` on, the operands say whether padding counts and what else to divide by.
fn average<'b>(n: &MindNode<'b>, window: Attrs, index: usize) -> Result<Exprs<'b>> {
    let count_padding = n.flag(index, "count_include_pad")?;
    match n.get_or(index.saturating_add(1), "divisor_override", 0.0)? {
        0.0 => n.unary(AveragePool::from_attrs(&window.with("count_padding", &count_padding))?),
        divisor => one(n.x().apply(SumPool::from_attrs(&window)?) / divisor),
    }
}

/// The largest elements, and the offset of each in its own plane.
fn with_places<'b>(n: &MindNode<'b>, rank: usize) -> Result<Exprs<'b>> {
    let (x, window) = (n.x(), window(n, rank, explicit(n, 3, "pads", rank)?, per_axis(n, 4, "dilation", rank)?, 5)?);
    n.accept(7);
    let places = x.apply(ArgMaxPool::from_attrs(&window)?) % x.sizes(2, END).product();
    n.tuple([x.apply(MaxPool::from_attrs(&window)?), places])
}

/// Pools the last `rank` axes to given sizes. A size that is `None` or -1 stays as it is.
fn adaptive<'b>(n: &MindNode<'b>, rank: usize, largest: bool) -> Result<Exprs<'b>> {
    let (x, sizes) = (n.x().widened(), n.ints(1, "output_size")?);
    let sizes = if let [only] = sizes[..] { vec![only; rank] } else { sizes };
    ensure!(sizes.len() == rank && !sizes.contains(&0), "{sizes:?} is not a size for each of {rank} axes");
    let axes = Vec::from_iter(-(rank as i64)..0);
    if sizes.iter().all(|&size| size == 1) {
        return one(if largest { x.largest(&axes) } else { x.mean(&axes) });
    }
    let even_share = |(&axis, &size): (&i64, &i64)| match x.size(axis).known_int()? {
        _ if size < 0 => Some(1),
        own => (own > 0 && own % size == 0).then_some(own / size),
    };
    let kernel = axes.iter().zip(&sizes).map(even_share).collect::<Option<Vec<i64>>>();
    if let Some(kernel) = kernel.filter(|_| x.ty().rank() == Some(rank + 2)) {
        let window = Attrs::default().with("kernel", &kernel).with("strides", &kernel);
        return if largest {
            n.unary(MaxPool::from_attrs(&window)?)
        } else {
            n.unary(AveragePool::from_attrs(&window)?)
        };
    }
    let changed = axes.into_iter().zip(sizes).filter(|&(_, size)| size > 0);
    one(changed.fold(x, |x, (axis, size)| uneven(x, axis, n.b.ints(&[size]), largest)))
}

/// Output `i` pools from `floor(i * own / size)` up to `ceil((i + 1) * own / size)`. The axis counts from the end.
fn uneven<'b>(x: Expr<'b>, axis: i64, size: Expr<'b>, largest: bool) -> Expr<'b> {
    let (own, index) = (x.size(axis), size.only().count_up().unsqueeze(&[1]));
    let (start, end) = (index * own / size, ((index + 1.0) * own + size - 1.0) / size);
    let places = start + (own / size + 2.0).only().count_up();
    let taps = x.gather(axis, places.min(end - 1.0));
    let spread = |table: Expr<'b>| table.unsqueeze(&Vec::from_iter(2..1 - axis));
    let mean = || spread(places.less(end)).select(taps, x.like(0.0)).sum(&[axis]) / spread(end - start).cast(x.dtype());
    if largest { taps.largest(&[axis]) } else { mean() }.squeeze(&[axis])
}

/// The result is (batch, channels, taps, windows).
fn columns<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let option =
        |names| per_axis(n, NO_INPUT, names, 2).map(|list| Vec::from_iter(list.into_iter().map(|it| it as i64)));
    let [kernel, strides, dilations, pads] =
        [option("ksizes")?, option("strides")?, option("dilations")?, option("pads")?];
    ensure!([&kernel, &strides, &dilations, &pads].iter().all(|list| list.len() == 2), "an attribute is missing");
    let mut x = with_rank(n.x(), 4)?;
    for i in [1, 0] {
        let [kernel, stride, dilation, pad] = [&kernel, &strides, &dilations, &pads].map(|list| n.b.ints(&[list[i]]));
        let (axis, padded) = (2 + i as i64, pad_axis(x, 2 + i as i64, [pad; 2], Expr::absent(n.b))?);
        let windows = (padded.size(axis) - (kernel - 1.0) * dilation - 1.0) / stride + 1.0;
        let taps = (kernel.only().count_up() * dilation).unsqueeze(&[1]);
        x = padded.gather(axis, taps + windows.only().count_up() * stride);
    }
    let x = x.transpose([0, 1, 2, 4, 3, 5]);
    one(x.reshape(&[x.sizes(0, 2), x.sizes(2, 4).product(), x.sizes(4, 6).product()]))
}
