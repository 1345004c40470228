//! Layers. Images have their channels last.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("AvgPoolFusion", |n| pool::<AveragePool>(n, Expr::mean)),
    ("BatchNorm", |n| {
        batch_norm(
            n,
            [n.input(1).like(1.0).expand(n.input(1).shape()), n.input(1).zeros(), n.input(1), n.input(2)],
            0.0,
        )
    }),
    ("BiasAdd", |n| one(n.x() + n.input(1))),
    ("Conv2DFusion", conv),
    ("Conv2dTransposeFusion", conv_transpose),
    ("EmbeddingLookupFusion", embedding),
    ("FullConnection", full_connection),
    ("FusedBatchNorm", |n| batch_norm(n, [1, 2, 3, 4].map(|index| n.input(index)), 1e-4)),
    ("GroupNormFusion", |n| group_norm(n, Some(n.int(0)?.max(0) as usize), n.float(1, 1e-5)?)),
    ("InstanceNorm", |n| group_norm(n, None, n.float(0, 0.0)?)),
    ("L2NormalizeFusion", l2_normalize),
    ("LRN", local_response_norm),
    ("LSTM", lstm),
    ("LayerNormFusion", layer_norm),
    ("LogSoftmax", |n| one(n.x().apply(LogSoftmax { axis: n.int(0)? }))),
    ("MatMulFusion", matmul),
    ("MaxPoolFusion", |n| pool::<MaxPool>(n, Expr::largest)),
    ("Resize", resized),
    ("ScaleFusion", scale),
    ("Softmax", |n| one(n.x().apply(Softmax { axis: n.ints(0)?.first().copied().unwrap_or(-1) }))),
];

fn padding(n: &LiteNode, mode: usize, pads: usize) -> Result<Padding> {
    Ok(match (n.mode(mode)?, n.mode(mode)? == 0 && n.node.fields.has(pads)) {
        (1, _) => Padding::Same,
        (_, true) => match n.sizes(pads)?[..] {
            [top, bottom, left, right] => Padding::Explicit(vec![top, left, bottom, right]),
            [] => Padding::Valid,
            _ => bail!("there must be four pads"),
        },
        _ => Padding::Valid,
    })
}

/// The weight is believed before the fields, which real files get wrong.
fn conv<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let [x, weight, bias] = n.first();
    let sliding =
        Sliding { strides: n.sizes(2)?, dilations: n.sizes(3)?, padding: padding(n, 4, 5)?, ceil_mode: false };
    let groups = match (x.size(-1).known_int(), weight.size(-1).known_int()) {
        (Some(channels), Some(depth @ 1..)) => channels / depth,
        _ => n.int(7)?,
    };
    n.activated(sliding.conv(x, weight, bias, groups.max(1) as usize)?, 10)
}

/// The weight is (inputs, height, width, outputs / groups).
fn conv_transpose<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let [x, weight, bias] = n.first();
    let pair = |list: Vec<usize>, usual| match list[..] {
        [] => Ok([usual; 2]),
        [height, width] if height.max(width) < 1 << 24 => Ok([height as i64, width as i64]),
        _ => bail!("{list:?} is not a height and a width"),
    };
    let ([strides, dilations], extra) = ([pair(n.sizes(2)?, 1)?, pair(n.sizes(3)?, 1)?], pair(n.sizes(12)?, 0)?);
    let [inputs, height, width, _] = known_ints(weight.shape(), "the weight's shape")?[..] else {
        bail!("the weight must have four axes")
    };
    let mut crops = match padding(n, 4, 6)? {
        Padding::Explicit(pads) => pads.into_iter().map(|pad| pad as i64).collect(),
        Padding::Valid => vec![0; 4],
        Padding::Same => {
            let overlaps = [0, 1].map(|axis| ([height, width][axis] - 1) * dilations[axis] + 1 - strides[axis]);
            [overlaps.map(|overlap| overlap.max(0) / 2), overlaps.map(|overlap| overlap - overlap.max(0) / 2)].concat()
        }
    };
    (0..2).for_each(|axis| crops[2 + axis] -= extra[axis]);
    let [strides, dilations] = [strides, dilations].map(|pair| pair.map(|size| size as usize).to_vec());
    let groups = n.int(8).map(|groups| if groups > 0 { groups } else { inputs })? as usize;
    let op = ConvTranspose { strides, dilations, crops, groups };
    n.activated(x.transpose([0, 3, 1, 2]).apply_with(op, &[filters(weight)?, bias]).transpose([0, 2, 3, 1]), 11)
}

fn pool<'b, T: Op>(n: &LiteNode<'b, '_>, globally: fn(Expr<'b>, &[i64]) -> Expr<'b>) -> Result<Exprs<'b>> {
    if n.flag(6)? {
        return n.activated(globally(n.x(), &[1, 2]), 7);
    }
    let padding = padding(n, 3, 2)?;
    let ceil_mode = n.mode(4)? == 1 && padding != Padding::Same;
    let sliding = Sliding { strides: n.sizes(1)?, dilations: Vec::new(), padding, ceil_mode };
    n.activated(sliding.pool::<T>(n.x(), &n.sizes(0)?)?, 7)
}

fn matmul<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let product = n.x().apply_with(MatMul { transpose_a: n.flag(0)?, transpose_b: n.flag(1)? }, &[n.input(1)]);
    n.activated(biased(product, n.input(2)), 2)
}

fn full_connection<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let [x, weight, bias] = n.first();
    let rows = if n.flag(1)? { x.sizes(0, n.int(2)?) } else { x.shape().product().flat() / weight.size(-1) };
    n.activated(biased(dense(x.reshape(&[rows, weight.size(-1)]), weight), bias), 3)
}

/// The scale and the offset start at an axis.
fn scale<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let ([x, scale, offset], rank) = (n.first(), n.x().rank()?);
    let axis = axis_index(n.int(0)?, rank)?;
    let placed = |factor: Expr<'b>| -> Result<_> {
        Ok(factor.reshape(&[factor.shape(), n.b.ints(&vec![1; rank.saturating_sub(axis + factor.rank()?)])]))
    };
    let offset = offset.given().map_or(Ok(offset), placed)?;
    n.activated(biased(x * placed(scale)?, offset), 1)
}

/// Applies what wants its channels at axis 1.
fn with_channels_first<'b>(x: Expr<'b>, layer: impl FnOnce(Expr<'b>) -> Expr<'b>) -> Result<Exprs<'b>> {
    let rank = x.rank()?;
    ensure!(rank >= 2, "{} has no channels", x.ty());
    let to_first = Transpose::moving(rank, rank - 1, 1);
    one(layer(x.apply(to_first.clone())).apply(to_first.inverse()))
}

fn batch_norm<'b>(n: &LiteNode<'b, '_>, operands: [Expr<'b>; 4], epsilon: f32) -> Result<Exprs<'b>> {
    let op = BatchNormalization { epsilon: n.float(0, epsilon)? };
    with_channels_first(n.x(), |x| x.apply_with(op, &operands))
}

/// The converter leaves these in either layout. The sizes tell which, unless they are alike.
fn group_norm<'b>(n: &LiteNode<'b, '_>, groups: Option<usize>, epsilon: f64) -> Result<Exprs<'b>> {
    let [x, scale, bias] = [n.x(), n.input(1).flat(), n.input(2).flat()];
    let normalise = |x: Expr<'b>| x.apply_with(GroupNormalization { groups, epsilon }, &[scale, bias]);
    let [first, last] = [1, -1].map(|axis| x.size(axis).known_int() == scale.size(0).known_int());
    if if first == last { n.is_nchw } else { first } { one(normalise(x)) } else { with_channels_first(x, normalise) }
}

fn layer_norm<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    one(n.x().apply_with(LayerNormalization { axis: n.int(0)?, epsilon: n.float(1, 1e-5)? }, &[n.input(1), n.input(2)]))
}

fn l2_normalize<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let (x, axes) = (n.x(), n.ints(0)?);
    let squares = square(x).apply_with(
        ReduceSum { keep_dims: true },
        &[if axes.is_empty() { Expr::absent(n.b) } else { n.b.ints(&axes) }],
    );
    n.activated(x / squares.max(x.like(n.float(1, 0.0)?)).sqrt(), 2)
}

fn local_response_norm<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let sums = neighbour_sums(square(n.x()), -1, n.int(0)?.saturating_mul(2).saturating_add(1))?;
    one(n.x() * (sums * n.float(2, 0.0)? + n.float(1, 0.0)?).pow(sums.like(-n.float(3, 0.0)?)))
}

/// The table may come in parts, ahead of the indices.
fn embedding<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    ensure!(n.float(0, 0.0)? == 0.0, Unsupported: "`max_norm` is not supported");
    let Some((&indices, parts)) = n.inputs.split_last() else { bail!("needs a table and indices") };
    one(Expr::concat(n.b, 0, parts).gather(0, indices))
}

/// Its operands are laid out as those of [`LSTM`] are.
fn lstm<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    ensure!(n.inputs.len() == 6, Unsupported: "packed weights and projections are not supported; load the source model");
    ensure!(n.float(7, 0.0)? == 0.0 && n.float(8, 0.0)? == 0.0, Unsupported: "zoneout is not supported");
    let ([x, weight, recurrence, bias, h, c], direction) =
        (n.first(), if n.flag(0)? { Direction::Bidirectional } else { Direction::Forward });
    let op = LSTM::from_attrs(&Attrs::default().with("direction", &direction))?;
    Ok(n.b.apply_all(op, &[x, weight, recurrence, bias, Expr::absent(n.b), h, c], Vec::new()))
}

fn resized<'b>(n: &LiteNode<'b, '_>) -> Result<Exprs<'b>> {
    let alignment = match n.mode(5)? {
        0 => Alignment::Asymmetric,
        1 => Alignment::AlignCorners,
        2 => Alignment::HalfPixel,
        mode => bail!(Unsupported: "coordinate mode {mode} is not supported"),
    };
    let interpolation = match (n.mode(1)?, n.mode(9)?) {
        (0, _) => Interpolation::Linear,
        (2, _) => Interpolation::Cubic,
        (1, 0) if alignment == Alignment::Asymmetric => Interpolation::Floor,
        (1, 1) => Interpolation::RoundPreferFloor,
        (1, 0 | 2) => Interpolation::RoundPreferCeil,
        (1, 3) => Interpolation::Floor,
        (1, 4) => Interpolation::Ceil,
        _ => bail!(Unsupported: "this way of resizing is not supported"),
    };
    let given = n.input(1).given().map_or(n.b.ints(&[n.int(2)?, n.int(3)?]), Expr::flat);
    let (absent, amount) =
        (Expr::absent(n.b), if given.ty().count().is(4) { given.slice(0, 1, 3) } else { given.expand(n.b.ints(&[2])) });
    let (scales, sizes) = if amount.dtype().is_float() { (amount, absent) } else { (absent, int_list(amount)) };
    let op = ResizeAxis {
        cubic_coefficient: n.float(6, -0.75)?,
        exclude_outside: n.int(7)? != 0,
        ..resizing(interpolation, alignment)?
    };
    one(resize_axes(n.x(), Some(vec![1, 2]), &Amounts { scales, sizes, region: absent }, &op)?)
}
