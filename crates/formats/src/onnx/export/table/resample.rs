//! Resizing, sampling and regions of interest.

use super::prelude::*;

const RESIZED: Types = &[DType::U8, DType::I8, DType::I32, DType::I64, DType::F16, DType::F32, DType::F64];

pub(super) const LINES: Lines =
    &[("ResizeAxis", RESIZED, resize), ("RoiPool", FLOATS, roi_pool), ("Sample", FLOATS, sample)];

/// How one axis is resized.
struct Step<'b> {
    axis: i64,
    /// The scale if that gives the size, and else the size.
    amount: Expr<'b>,
    region: Expr<'b>,
}

impl<'b> Step<'b> {
    /// `None` if both the size and the scale matter, as ONNX takes only one.
    fn of(op: &ResizeAxis, operands: &[Expr<'b>]) -> Option<Self> {
        let [x, size, scale, region] = [0, 1, 2, 3].map(|index| operands[index]);
        let size = as_list(size);
        let axis = x.ty().rank().and_then(|rank| axis_index(op.axis, rank).ok());
        let own = axis.and_then(|axis| Some(x.ty().dims?[axis].clone())).unwrap_or(Dim::Unknown);
        let wanted = size.ty().elements().and_then(|mut only| only.pop()).unwrap_or(Dim::Unknown);
        let floored = || {
            let product = made_by::<Floor>(made_by::<Cast>(size)?.1[0])?.1[0];
            let factor =
                if own.is(1) && product.value() == scale.value() { product } else { made_by::<Mul>(product)?.1[1] };
            Some(factor.value() == scale.value() || constant_number(factor)? == constant_number(scale)?)
        };
        let gives_size = |scale: f64| match own.known() {
            Some(own) => wanted.is((own as f32 * scale as f32) as i64),
            None => (0..7).map(|shift| 1 << shift).any(|bottom| {
                let top = scale * f64::from(bottom);
                top.fract() == 0.0
                    && (&own * &(top as i64).into()).div_floor(&i64::from(bottom).into()).equals(&wanted) == Some(true)
            }),
        };
        let amount = match scale.given() {
            None => size,
            Some(scale) if constant_number(scale).is_some_and(gives_size) || floored() == Some(true) => {
                scale.cast(DType::F32).reshape(&[x.builder().ints(&[1])])
            }
            Some(_) => return None,
        };
        Some(Self { axis: axis.map_or(op.axis, |axis| axis as i64), amount, region })
    }

    /// Whether ONNX Runtime interpolates along this axis of `x`.
    fn is_run(&self, op: &ResizeAxis, x: Expr) -> bool {
        let is_linear = op.interpolation == Interpolation::Linear;
        op.is_nearest()
            || matches!((x.ty().rank(), self.axis, is_linear), (Some(2), ..) | (Some(4), 2.., _) | (Some(5), 2.., true))
    }
}

fn resize<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (op, mut x) = (n.op::<ResizeAxis>()?, n.input(0));
    if (op.alignment, op.interpolation) == (Alignment::TfHalfPixelForNn, Interpolation::Floor) {
        let op = ResizeAxis { alignment: Alignment::HalfPixel, interpolation: Interpolation::RoundPreferCeil, ..op };
        return formula(n.b.apply(op, &n.inputs));
    }
    let Some(step) = Step::of(&op, &n.inputs).filter(|_| op.alignment != Alignment::TfHalfPixelForNn) else {
        return by_taps(n, &op).unwrap_or_else(|| by_cutting(n, op));
    };
    if !step.is_run(&op, x) {
        let (before, after) = (x.sizes(0, step.axis), x.sizes(axis_index(op.axis, x.rank()?)? as i64 + 1, END));
        let image = x.reshape(&[before.product(), n.b.ints(&[1]), x.size(op.axis), after.product()]);
        let resized = image.apply_with(ResizeAxis { axis: 2, ..op }, &n.inputs[1..]);
        return formula(resized.reshape(&[before, n.list(1), after]));
    }
    let mut steps = vec![step];
    while let Some((earlier, operands)) = solely_made_by::<ResizeAxis>(x)
        && let Some(step) = Step::of(&earlier, &operands).filter(|step| step.is_run(&op, x))
        && (ResizeAxis { axis: op.axis, ..earlier }) == op
        && steps.iter().all(|later| (0..step.axis).contains(&later.axis) && later.amount.dtype() == step.amount.dtype())
    {
        x = operands[0];
        steps.push(step);
    }
    let joined = |part: &dyn Fn(&Step<'b>) -> Expr<'b>| Expr::concat(n.b, 0, &Vec::from_iter(steps.iter().map(part)));
    let mut inputs = [x, Expr::absent(n.b), Expr::absent(n.b), Expr::absent(n.b)];
    inputs[if steps[0].amount.dtype() == DType::F32 { 2 } else { 3 }] = joined(&|step| step.amount);
    if op.alignment == Alignment::CropAndResize {
        let region = |step: &Step<'b>| step.region.given().map_or(n.b.ints(&[0, 1]), Expr::flat).cast(DType::F32);
        inputs[1] = Expr::concat(n.b, 0, &[0, 1].map(|end| joined(&|step| region(step).slice(0, end, end + 1))));
    }
    let twin = Twin::new("Resize", &inputs).with("axes", Vec::from_iter(steps.iter().map(|step| step.axis)));
    let twin = match op.is_nearest() {
        true => twin.with("nearest_mode", op.interpolation),
        false => twin.with("mode", op.interpolation).unless("antialias", op.antialias, false),
    };
    twin.with("coordinate_transformation_mode", op.alignment)
        .unless("cubic_coeff_a", op.cubic_coefficient, -0.75)
        .unless("exclude_outside", op.exclude_outside, false)
        .unless("extrapolation_value", op.extrapolation, 0.0)
        .since_if(op.alignment == Alignment::HalfPixelSymmetric, 19)
        .done()
}

/// Resizes by the scale, with the last element repeated until that gives enough, and cuts the result to the size.
fn by_cutting<'b>(n: &OurNode<'b>, op: ResizeAxis) -> Result<Form<'b>> {
    let ([x, _, scale, region], size, axis) = (n.first(), n.list(1), op.axis);
    match op.alignment {
        Alignment::AlignCorners | Alignment::CropAndResize if !op.antialias => {
            return formula(n.reapply(&[x, size, Expr::absent(n.b), region]));
        }
        Alignment::HalfPixel | Alignment::Asymmetric if !op.exclude_outside => {}
        _ => bail!(Unsupported: "its twin has no such alignment for these sizes, unless they are fixed"),
    }
    let (own, scale) = (x.size(axis), scale.cast(DType::F32).flat());
    let needed = own.max((size.cast(DType::F32) / scale).cast(DType::I64) + 2.0);
    let longer = x.gather(axis, needed.count_up().min(own - 1.0));
    let resized = longer.apply_with(op, &[(needed.cast(DType::F32) * scale).floor().cast(DType::I64), scale]);
    formula(resized.slice_between(axis, n.b.ints(&[0]), size))
}

/// Gathers each output's taps and weighs them, which can say any resize whose sizes are fixed.
fn by_taps<'b>(n: &OurNode<'b>, op: &ResizeAxis) -> Option<Result<Form<'b>>> {
    let [x, size, scale, region] = n.first();
    let numbers = |x: Expr| x.given().map_or(Some(Vec::new()), |x| x.ty().as_constant()?.numbers::<f64>().ok());
    let (from, to) = (x.size(op.axis).known_int()?, size.known_int()?);
    let (scale, region) = (numbers(scale)?.pop(), numbers(region)?.try_into().unwrap_or([0.0, 1.0]));
    Some(op.taps(from as usize, to as usize, scale, region).and_then(|taps| weigh(x, op, taps)))
}

fn weigh<'b>(x: Expr<'b>, op: &ResizeAxis, ResizeTaps { width, taps, outside }: ResizeTaps) -> Result<Form<'b>> {
    let (b, to) = (x.builder(), (taps.len() / width) as i64);
    let (rank, axis) = (x.rank()? as i64, axis_index(op.axis, x.rank()?)? as i64);
    let along = |list: Expr<'b>| list.unsqueeze(&Vec::from_iter(1..rank - axis));
    let (indices, weights): (Vec<i64>, Vec<f64>) = taps.into_iter().map(|(at, weight)| (at as i64, weight)).unzip();
    let mut y = x.gather(axis, b.ints(&indices));
    if !op.is_nearest() {
        let terms = y * along(b.constant(Tensor::from_numbers(x.dtype(), &[weights.len()], &weights)?));
        let by_output = terms.reshape(&[x.sizes(0, axis), b.ints(&[to, width as i64]), x.sizes(axis + 1, END)]);
        y = by_output.apply_with(ReduceSum { keep_dims: false }, &[b.ints(&[axis + 1])]);
    }
    let is_outside = Vec::from_iter((0..to as usize).map(|at| i64::from(outside.binary_search(&at).is_ok())));
    let extrapolated = || along(b.ints(&is_outside).cast(DType::Bool)).select(y.like(op.extrapolation), y);
    formula(if outside.is_empty() { y } else { extrapolated() })
}

fn sample<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (Sample { filter, border }, [x, positions]) = (n.op()?, n.first());
    let spatial = x.rank()? - 2;
    // A grid has as many axes as the image, and ONNX Runtime takes no image of one.
    if spatial == 1 {
        let points = Expr::concat(n.b, -1, &[positions.like(0.0).expand(positions.shape()), positions]);
        return formula(n.reapply(&[x.unsqueeze(&[2]), points]));
    }
    if positions.rank()? != spatial + 2 {
        let (places, ones) = (positions.sizes(1, -1), n.b.ints(&vec![1; spatial - 1]));
        let grid = positions.reshape(&[positions.size(0), ones, places.product(), positions.size(-1)]);
        return formula(n.reapply(&[x, grid]).reshape(&[x.sizes(0, 2), places]));
    }
    if x.dtype() != positions.dtype() || x.widened().dtype() != x.dtype() {
        let wide = if [x.dtype(), positions.dtype()].contains(&DType::F64) { DType::F64 } else { DType::F32 };
        return formula(n.reapply(&[x.cast(wide), positions.cast(wide)]).cast(x.dtype()));
    }
    // Rounding first keeps a tie from going either way on the trip to the grid's units and back.
    let (positions, sizes) =
        (if filter == Filter::Nearest { positions.round() } else { positions }, x.sizes(2, END).cast(x.dtype()));
    let fractions = match border {
        Border::Reflect => positions / (sizes - 1.0).max(x.like(1.0)),
        _ => (positions + 0.5) / sizes,
    };
    let grid = (fractions * 2.0 - 1.0).gather(-1, n.b.ints(&Vec::from_iter((0..spatial as i64).rev())));
    let padding = match border {
        Border::Zeros => "zeros",
        Border::Edge => "border",
        Border::Reflect | Border::Symmetric => "reflection",
    };
    let twin = Twin::new("GridSample", &[x, grid]).with("mode", filter).with("padding_mode", padding.to_owned());
    twin.with("align_corners", border == Border::Reflect).since(20).done()
}

fn roi_pool<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let (RoiPool { bins, mode, samples }, [x, regions, images]) = (n.op()?, n.first());
    let (regions, images) = (regions.cast(x.dtype()), images.cast(DType::I64) % x.size(0));
    let (start, extent) = (regions.slice(1, 0, 2), regions.slice(1, 2, END));
    if mode == RoiMode::Largest {
        let rows = Expr::concat(n.b, 1, &[images.cast(x.dtype()).unsqueeze(&[1]), start, start + extent - 1.0]);
        return Twin::new("MaxRoiPool", &[x, rows]).with("pooled_shape", bins).done();
    }
    Twin::new("RoiAlign", &[x, Expr::concat(n.b, 1, &[start, start + extent]) + 0.5, images])
        .with("mode", if mode == RoiMode::Mean { "avg" } else { "max" }.to_owned())
        .with("output_height", bins[0])
        .with("output_width", bins[1])
        .with("sampling_ratio", samples)
        .done()
}
