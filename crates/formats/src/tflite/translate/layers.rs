//! Convolution, dense layers, pooling and normalisation.

use super::super::fixed_point;
use super::super::hybrid::Rounded;
use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("AVERAGE_POOL_2D", pool::<AveragePool>),
    ("BATCH_MATMUL", batch_matmul),
    ("CONV_2D", |n| conv(n, &sliding(n, &[2, 1], &[5, 4])?, |weight| weight, 3)),
    ("CONV_3D", conv_3d),
    ("CONV_3D_TRANSPOSE", conv_3d_transpose),
    ("DEPTHWISE_CONV_2D", |n| conv(n, &sliding(n, &[2, 1], &[6, 5])?, |weight| weight.transpose([3, 1, 2, 0]), 4)),
    ("FULLY_CONNECTED", fully_connected),
    ("L2_NORMALIZATION", l2_norm),
    ("L2_POOL_2D", l2_pool),
    ("LOCAL_RESPONSE_NORMALIZATION", local_response_norm),
    ("LOG_SOFTMAX", |n| one(n.real(0).apply(LogSoftmax { axis: -1 }))),
    ("MAX_POOL_2D", pool::<MaxPool>),
    ("RESIZE_BILINEAR", |n| resize_image(n, false, 2)),
    ("RESIZE_NEAREST_NEIGHBOR", |n| resize_image(n, true, 0)),
    ("SOFTMAX", softmax),
    ("TRANSPOSE_CONV", transpose_conv),
];

/// A window whose strides and dilations are the options in these slots. Its padding is always the first.
fn sliding(n: &Node, strides: &[usize], dilations: &[usize]) -> Result<Sliding> {
    let padding = match n.choice(0)? {
        0 => Padding::Same,
        1 => Padding::Valid,
        other => bail!("{other} is not a kind of padding"),
    };
    Ok(Sliding { strides: n.steps(strides, 0)?, dilations: n.steps(dilations, 1)?, padding, ceil_mode: false })
}

/// How a layer's integer sums become its result, if its input and its weight have 8 bits.
struct IntegerLayer<'b> {
    from: Grid,
    weight: &'b Quantisation,
    to: Grid,
}

impl<'b> IntegerLayer<'b> {
    /// The weight is operand 1, and may have a scale for each entry along `axis`.
    fn of(n: &Node<'b>, input: usize, axis: i64) -> Option<Self> {
        let (from, to) = (Grid::of(n.info(input)?)?, Grid::of(n.output().ok()?)?);
        Some(Self { from, weight: byte_weight(n, axis)?, to })
    }

    fn zero_points(&self, x: Expr<'b>, weight: Expr<'b>) -> Result<[Expr<'b>; 2]> {
        Ok([x.like(self.from.zero as f64), self.weight.operands(weight, weight.dtype())?[1]])
    }

    /// The weight's steps from zero, in `f32`, for a product that has no integer kernel.
    fn centred_weight(&self, weight: Expr<'b>) -> Result<Expr<'b>> {
        Quantisation { scales: vec![1.0; self.weight.scales.len()], ..self.weight.clone() }.dequantise(weight)
    }

    fn finish(&self, sums: Expr<'b>, bias: Expr<'b>, rounds_twice: bool, bounds: [f64; 2]) -> Expr<'b> {
        let factor = |&scale: &f32| {
            // The older, unsigned kernels round the product of the scales.
            let product = f64::from(self.from.scale) * f64::from(scale);
            Factor::new(
                if self.from.dtype == DType::U8 { f64::from(product as f32) } else { product }
                    / f64::from(self.to.scale),
            )
        };
        self.to.rescaled(
            sums,
            bias,
            &Scaling { factors: self.weight.scales.iter().map(factor).collect(), rounds_twice },
            bounds,
        )
    }
}

fn byte_weight<'b>(n: &Node<'b>, axis: i64) -> Option<&'b Quantisation> {
    n.quantisation(1).filter(|own| n.input(1).dtype().size() == 1 && (own.scales.len() == 1 || own.axis == axis))
}

/// The weight's quantisation, if the layer is a dynamic-range one.
fn hybrid<'b>(n: &Node<'b>, axis: i64) -> Option<&'b Quantisation> {
    byte_weight(n, axis).filter(|_| n.input(0).dtype() == DType::F32)
}

/// `arrange` puts the weight's outputs first, and `activation` is a slot.
fn conv<'b>(n: &Node<'b>, window: &Sliding, arrange: fn(Expr<'b>) -> Expr<'b>, activation: usize) -> Result<Exprs<'b>> {
    let (x, weight, bounds) = (with_rank(n.input(0), 4)?, arrange(n.input(1)), Activation::bounds(n, activation)?);
    let is_depthwise = n.operator.code.name == "DEPTHWISE_CONV_2D";
    let channels = x.size(3).known_int().or_else(|| Some(*n.info(0)?.shape.last()? as i64));
    let groups = channels.zip(weight.size(3).known_int()).and_then(|(all, each)| all.checked_div(each));
    let (groups, axis) = (groups.unwrap_or(1).max(1) as usize, if is_depthwise { 3 } else { 0 });
    if let Some(layer) = IntegerLayer::of(n, 0, axis) {
        let (op, [x_zero, zero]) =
            (ConvInteger::from_attrs(&window.attrs(true).with("groups", &groups))?, layer.zero_points(x, weight)?);
        return one(layer.finish(x.apply_with(op, &[filters(weight)?, x_zero, zero]), n.input(2), true, bounds));
    }
    let x = match hybrid(n, axis) {
        Some(own) => Rounded::new(x, &[1, 2, 3], is_depthwise || own.scales.len() > 1).real(),
        None => n.real(0),
    };
    one(bounded(window.conv(x, arrange(n.weight(1)), n.weight(2), groups)?, bounds))
}

fn conv_3d<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let y =
        sliding(n, &[1, 3, 2], &[5, 7, 6])?.conv(n.real(0), n.weight(1).transpose([4, 0, 1, 2, 3]), n.weight(2), 1)?;
    one(bounded(y, Activation::bounds(n, 4)?))
}

fn conv_3d_transpose<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let operands = [n.real(2), n.weight(1).transpose([3, 0, 1, 2, 4]), n.weight(3)];
    let y = sliding(n, &[1, 3, 2], &[5, 7, 6])?.conv_transpose(operands, 1, n.input(0).slice(0, 1, 4))?;
    one(bounded(y, Activation::bounds(n, 4)?))
}

fn transpose_conv<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let (window, sizes, bounds) = (sliding(n, &[2, 1], &[])?, n.input(0).slice(0, 1, 3), Activation::bounds(n, 3)?);
    let Some(layer) = IntegerLayer::of(n, 2, 0) else {
        let is_hybrid = n.input(2).dtype() == DType::F32 && byte_weight(n, 0).is_some();
        let x = if is_hybrid { Rounded::new(n.input(2), &[1, 2, 3], true).real() } else { n.real(2) };
        return one(bounded(window.conv_transpose([x, n.weight(1), n.weight(3)], 1, sizes)?, bounds));
    };
    let operands = [layer.from.centred(n.input(2), DType::F32), layer.centred_weight(n.input(1))?, Expr::absent(n.b)];
    one(layer.finish(window.conv_transpose(operands, 1, sizes)?.round(), n.input(3), true, bounds))
}

fn fully_connected<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    ensure!(n.choice(1)? == 0, Unsupported: "shuffled weights are not supported");
    let (weight, bounds, keeps_axes) = (with_rank(n.input(1), 2)?, Activation::bounds(n, 0)?, n.flag(2)?);
    let rows = |x: Expr<'b>| {
        let is_matrix = x.ty().rank() == Some(2) && x.size(1).equal(weight.size(1)).known_int() == Some(1);
        if keeps_axes || is_matrix { x } else { x.reshape(&[n.b.ints(&[-1]), weight.size(1)]) }
    };
    if let Some(layer) = IntegerLayer::of(n, 0, 0) {
        let [x_zero, zero] = layer.zero_points(n.input(0), weight)?;
        let sums = rows(n.input(0)).apply_with(MatMulInteger {}, &[weight.transpose([1, 0]), x_zero, zero]);
        return one(layer.finish(sums, n.input(2), false, bounds));
    }
    let y =
        match hybrid(n, 0).filter(|own| weight.dtype() == DType::I8 && own.zero_points.iter().all(|&zero| zero == 0)) {
            Some(own) => {
                let (x, columns) = (Rounded::new(rows(n.input(0)), &[-1], n.flag(3)?), weight.transpose([1, 0]));
                let sums = x.elements.cast(DType::I8).apply_with(MatMulInteger {}, &[columns]).cast(DType::F32);
                let centred = x.zero.map_or(sums, |zero| sums - zero * weight.cast(DType::F32).sum(&[1]).flat());
                centred * x.scale * own.operands(weight, DType::I8)?[0]
            }
            None => dense(rows(n.real(0)), n.weight(1)),
        };
    one(bounded(biased(y, n.weight(2)), bounds))
}

fn batch_matmul<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let op = MatMul { transpose_a: n.flag(0)?, transpose_b: n.flag(1)? };
    if let Some(layer) = IntegerLayer::of(n, 0, -1) {
        let sums = layer.from.centred(n.input(0), DType::F32).apply_with(op, &[layer.centred_weight(n.input(1))?]);
        return one(layer.finish(sums, Expr::absent(n.b), true, UNBOUNDED));
    }
    let x = match hybrid(n, -1) {
        Some(_) => Rounded::new(n.input(0), &[if op.transpose_a { -2 } else { -1 }], n.flag(2)?).real(),
        None => n.real(0),
    };
    one(x.apply_with(op, &[if n.quantisation(1).is_some() { n.weight(1) } else { n.input(1) }]))
}

fn pooled<'b, T: Op>(n: &Node<'b>, x: Expr<'b>) -> Result<Expr<'b>> {
    sliding(n, &[2, 1], &[])?.pool::<T>(x, &n.steps(&[4, 3], 0)?)
}

/// A mean of whole numbers is rounded as stored, with ties away from zero.
fn pool<'b, T: Op>(n: &Node<'b>) -> Result<Exprs<'b>> {
    /// It takes a tie that `f32` has rounded down back over the half.
    const NUDGE: f64 = 1.0 + 2.0 * f32::EPSILON as f64;
    let bounds = Activation::bounds(n, 5)?;
    let Some(to) = Grid::of_any_width(n.output()?) else { return one(bounded(pooled::<T>(n, n.real(0))?, bounds)) };
    if T::NAME == MaxPool::NAME && bounds == UNBOUNDED && n.input(0).dtype() == to.dtype {
        return one(pooled::<T>(n, n.input(0))?);
    }
    let y = pooled::<T>(n, n.input(0).cast(DType::F32))?;
    one(to.held(if T::NAME == MaxPool::NAME { y } else { round_away(y * NUDGE) }, bounds))
}

fn l2_pool<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    one(bounded(pooled::<AveragePool>(n, square(n.real(0)))?.sqrt(), Activation::bounds(n, 5)?))
}

fn l2_norm<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let x = n.real(0);
    one(bounded(x / square(x).sum(&[-1]).sqrt().max(x.like(1e-6)), Activation::bounds(n, 0)?))
}

fn local_response_norm<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let x = n.real(0);
    let sums = neighbour_sums(square(x), -1, 2 * n.option(0)? + 1)?;
    one(x / (sums * n.number(2)? + n.number(1)?).pow(x.like(n.number(3)?)))
}

fn softmax<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let (x, beta) = (n.real(0), n.number(0)?);
    one(if beta == 1.0 { x } else { x * beta }.apply(Softmax { axis: -1 }))
}

/// The two options about alignment start at `slot`.
fn resize_image<'b>(n: &Node<'b>, nearest: bool, slot: usize) -> Result<Exprs<'b>> {
    let (x, how) = (n.input(0), Resampling { nearest, align_corners: n.flag(slot)?, half_pixel: n.flag(slot + 1)? });
    let (x, sizes) = (with_rank(x, 4)?, int_list(n.input(1)));
    let is_doubling = |axis| {
        [1.0, 2.0, 4.0, 8.0]
            .map(|factor| sizes.slice(0, axis - 1, axis).equal(x.size(axis) * factor).known_int())
            .contains(&Some(1))
    };
    one(match x.dtype() {
        dtype if nearest && (how.align_corners || !dtype.is_float() || !is_doubling(1) || !is_doubling(2)) => {
            nearest_pixels(x, sizes, how)
        }
        dtype if dtype.is_float() => resize(x, &[1, 2], sizes, how)?,
        DType::U8 => round_away(resize(x.cast(DType::F32), &[1, 2], sizes, how)?).cast(DType::U8),
        _ => fixed_point::bilinear(x, sizes, how),
    })
}

/// LiteRT works positions out in `f32`, where one that should be whole may fall just short, and pick another pixel.
fn nearest_pixels<'b>(x: Expr<'b>, sizes: Expr<'b>, how: Resampling) -> Expr<'b> {
    [2, 1].into_iter().fold(x, |y, axis| {
        let (from, to) = (x.size(axis), sizes.slice(0, axis - 1, axis));
        let [span, intervals] =
            [from, to].map(|size| if how.align_corners { size - 1.0 } else { size }.cast(DType::F32));
        let centres = to.count_up().cast(DType::F32) + if how.half_pixel { 0.5 } else { 0.0 };
        let positions = centres * (span / intervals.max(span.like(1.0)));
        let indices = if how.align_corners { round_away(positions) } else { positions }.cast(DType::I64);
        y.gather(axis, indices.min(from - 1.0))
    })
}
