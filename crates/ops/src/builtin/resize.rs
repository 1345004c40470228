//! Resizing. Every mode is separable, so the primitive resamples one axis, and an image is resized by one for each.

use super::prelude::*;
use crate::choice;

family!(primitive: [ResizeAxis]);

choice! {
    /// How the inputs near a position are combined.
    Interpolation {
        /// The nearest, with a tie going down.
        RoundPreferFloor = "round_prefer_floor",
        /// The nearest, with a tie going up.
        RoundPreferCeil = "round_prefer_ceil",
        /// The one at or below it.
        Floor = "floor",
        /// The one at or above it.
        Ceil = "ceil",
        /// The two around it.
        Linear = "linear",
        /// The four around it, by Keys' cubic.
        Cubic = "cubic",
    }
}

choice! {
    /// Where in the input an output's index lies.
    Alignment {
        /// The edges of the outer elements line up.
        HalfPixel = "half_pixel",
        /// The same, centred where the scale gives a fractional size.
        HalfPixelSymmetric = "half_pixel_symmetric",
        /// The same, but a single output lies on the first input.
        PytorchHalfPixel = "pytorch_half_pixel",
        /// The centres of the outer elements line up.
        AlignCorners = "align_corners",
        /// The first elements line up.
        Asymmetric = "asymmetric",
        /// An output's centre is measured from the first input's.
        TfHalfPixelForNn = "tf_half_pixel_for_nn",
        /// The outputs span `region`, and any outside the input are `extrapolation`.
        CropAndResize = "tf_crop_and_resize",
    }
}

op! {
    /// Resamples one axis to `size`. `scale` defaults to the ratio of the sizes, and `region` to (0, 1).
    ResizeAxis(x, size: const_input, scale: optional const_input, region: optional const_input) -> (y) {
        /// The axis, which may count from the end.
        axis: i64,
        /// See [`Interpolation`].
        interpolation: Interpolation = Interpolation::Linear,
        /// See [`Alignment`].
        alignment: Alignment = Alignment::HalfPixel,
        /// The cubic's free coefficient.
        cubic_coefficient: f64 = -0.75,
        /// Whether taps outside the input are dropped, and not moved to its edge.
        exclude_outside: bool = false,
        /// Whether shrinking widens the filter to match.
        antialias: bool = false,
        /// See [`Alignment::CropAndResize`].
        extrapolation: f64 = 0.0,
    }
}

/// The inputs that each output is a weighted sum of.
pub struct ResizeTaps {
    /// How many each output has.
    pub width: usize,
    /// Their indices and weights, output by output.
    pub taps: Vec<(usize, f64)>,
    /// The outputs that are extrapolated instead.
    pub outside: Vec<usize>,
}

impl ResizeAxis {
    /// The taps that take an axis from `from` elements, at least one, to `to`.
    pub fn taps(&self, from: usize, to: usize, scale: Option<f64>, region: [f64; 2]) -> Result<ResizeTaps> {
        let (scale, last) = (scale.unwrap_or(to as f64 / from as f64), from as f64 - 1.0);
        let stretch = if self.antialias { scale.min(1.0) } else { 1.0 };
        let reach = match self.interpolation {
            Interpolation::Linear => (1.0 / stretch).ceil(),
            Interpolation::Cubic => (2.0 / stretch).ceil(),
            _ => 0.0,
        };
        ensure!(scale > 0.0 && reach <= 4.0 * from as f64, Input: "the scale {scale} does not fit sizes of {from} and {to}");
        let mut all = ResizeTaps { width: (2 * reach as usize).max(1), taps: Vec::new(), outside: Vec::new() };
        all.taps.try_reserve_exact(all.width * to).map_err(|_| error!(Limit: "out of memory for {to} outputs"))?;
        for output in 0..to {
            let position = self.position(output as f64, [from, to].map(|size| size as f64), scale, region);
            if self.alignment == Alignment::CropAndResize && !(0.0..=last).contains(&position) {
                all.outside.push(output);
            }
            if let Some(nearest) = self.nearest(position) {
                all.taps.push((nearest.clamp(0.0, last) as usize, 1.0));
                continue;
            }
            let (first, start) = (position.floor() + 1.0 - reach, all.taps.len());
            all.taps.extend((0..all.width).map(|tap| first + tap as f64).map(|at| {
                let is_dropped = self.exclude_outside && !(0.0..=last).contains(&at);
                (
                    at.clamp(0.0, last) as usize,
                    if is_dropped { 0.0 } else { self.filter((at - position).abs() * stretch) },
                )
            }));
            let total: f64 = all.taps[start..].iter().map(|tap| tap.1).sum();
            all.taps[start..].iter_mut().for_each(|tap| tap.1 /= if total == 0.0 { 1.0 } else { total });
        }
        Ok(all)
    }

    fn position(&self, index: f64, [from, to]: [f64; 2], scale: f64, [start, end]: [f64; 2]) -> f64 {
        let (half_pixel, exact_to) = ((index + 0.5) / scale - 0.5, scale * from);
        match self.alignment {
            Alignment::PytorchHalfPixel | Alignment::AlignCorners if to == 1.0 => 0.0,
            Alignment::HalfPixel | Alignment::PytorchHalfPixel => half_pixel,
            Alignment::HalfPixelSymmetric => half_pixel + from / 2.0 * (1.0 - to / exact_to),
            Alignment::AlignCorners => index * (from - 1.0) / (to - 1.0),
            Alignment::Asymmetric => index / scale,
            Alignment::TfHalfPixelForNn => (index + 0.5) / scale,
            Alignment::CropAndResize if to == 1.0 => (start + end) / 2.0 * (from - 1.0),
            Alignment::CropAndResize => (start + index * (end - start) / (to - 1.0)) * (from - 1.0),
        }
    }

    fn nearest(&self, position: f64) -> Option<f64> {
        // Scales arrive as `f32`, so a position that is meant to be whole or half is only that exact.
        let position = f64::from(position as f32);
        Some(match self.interpolation {
            Interpolation::RoundPreferFloor => (position - 0.5).ceil(),
            Interpolation::RoundPreferCeil => (position + 0.5).floor(),
            Interpolation::Floor => position.floor(),
            Interpolation::Ceil => position.ceil(),
            Interpolation::Linear | Interpolation::Cubic => return None,
        })
    }

    fn filter(&self, distance: f64) -> f64 {
        let a = self.cubic_coefficient;
        match (self.interpolation, distance) {
            (Interpolation::Cubic, ..=1.0) => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
            (Interpolation::Cubic, ..2.0) => a * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
            _ => (1.0 - distance).max(0.0),
        }
    }

    /// Whether each output is a copy of one input.
    pub fn is_nearest(&self) -> bool {
        self.nearest(0.0).is_some()
    }
}

impl Primitive for ResizeAxis {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, |dtype| dtype.is_float() || self.is_nearest(), "floats")?;
        for (index, len) in [(1, 1), (2, 1), (3, 2)] {
            let fits = cx.optional(index).is_none_or(|ty| unify(&ty.count(), &Dim::Known(len)).is_some());
            ensure!(fits, "`{}` must have {len} elements", cx.name(index));
        }
        let (x, size) = (cx.input(0), cx.sizes(1)?.and_then(|mut size| size.pop()).unwrap_or(Dim::Unknown));
        let Some(mut dims) = x.dims.clone() else { return one(x.without_value()) };
        let axis = axis_index(self.axis, dims.len())?;
        ensure!(!dims[axis].is(0) || size.known().is_none_or(|size| size == 0), "cannot resize an empty axis of {x}");
        dims[axis] = size;
        one(x.with_dims(dims))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let (x, shape, axis) = (cx.input(0), cx.shape()?, axis_index(self.axis, cx.input(0).rank())?);
        let ((outer, from, inner), to, mut writer) = (around_axis(x.shape(), axis), shape[axis], cx.writer()?);
        if shape.contains(&0) {
            return one(writer.finish());
        }
        let region =
            cx.optional(3).map(Tensor::numbers).transpose()?.map_or([0.0, 1.0], |region| [region[0], region[1]]);
        let ResizeTaps { width, taps, outside } =
            self.taps(from, to, cx.optional(2).map(Tensor::item).transpose()?, region)?;
        let rows = (0..outer).flat_map(|block| taps.chunks(width).map(move |taps| (block * from, taps)));
        if self.is_nearest() && outside.is_empty() {
            rows.for_each(|(first, taps)| writer.push(x, (first + taps[0].0) * inner, inner));
            return one(writer.finish());
        }
        let (x, mut sums) = (x.numbers::<f64>()?, f64::zeros(outer * to * inner)?);
        for (row, (sums, (first, taps))) in sums.chunks_mut(inner).zip(rows).enumerate() {
            for &(index, weight) in taps {
                sums.iter_mut().zip(&x[(first + index) * inner..]).for_each(|(sum, x)| *sum += x * weight);
            }
            if outside.binary_search(&(row % to)).is_ok() {
                sums.fill(self.extrapolation);
            }
        }
        cx.result(&sums)
    }
}

/// Along an axis up to this long, a product with the whole matrix of weights is faster than scattering each tap.
const MAX_DENSE_AXIS: i64 = 256;

impl ResizeAxis {
    /// The columns of a matrix, each resized as the axis is, with zeros where that extrapolates.
    fn columns<'b>(&self, matrix: Expr<'b>, settings: &[Expr<'b>]) -> Expr<'b> {
        matrix.apply_with(Self { axis: 0, extrapolation: 0.0, ..self.clone() }, settings)
    }

    /// Each output's taps, as matrices of indices and weights, for sizes that only a run may know.
    ///
    /// Resizing the indices themselves says around where the taps lie. Resizing a comb, with its teeth further apart
    /// than any two of them, gives the weight of the one tap that meets a tooth.
    fn probe<'b>(&self, x: Expr<'b>, settings: &[Expr<'b>]) -> [Expr<'b>; 2] {
        let (b, dtype, from) = (x.builder(), x.dtype(), x.size(self.axis).only());
        let resized = |columns: Expr<'b>| self.columns(columns.cast(dtype), settings);
        let mut reach = from.like(match self.interpolation {
            Interpolation::Linear => 1.0,
            Interpolation::Cubic => 2.0,
            _ => 0.0,
        });
        if self.antialias && !self.is_nearest() {
            let to = settings[0].cast(dtype).max(x.like(1.0));
            let stretch = settings[1].given().map_or(from.cast(dtype) / to, |scale| 1.0 / scale.cast(dtype));
            reach = (stretch.only().max(x.like(1.0)) * reach.cast(dtype)).ceil().cast(DType::I64) + 1.0;
        }
        let (width, positions) = (reach * 2.0 + 1.0, from.count_up().unsqueeze(&[1]));
        let (teeth, first) = (width.count_up(), resized(positions).round().cast(DType::I64) - reach);
        let indices = (first + (teeth - first) % width).min(from - 1.0).max(b.scalar(DType::I64, 0.0));
        [indices, resized((positions % width).equal(teeth))]
    }
}

gradients! {
    ResizeAxis: |op, g| {
        let (x, dy) = (g.x(0).widened(), g.dy().widened());
        let (rank, axis) = (x.rank()? as i64, axis_index(op.axis, x.rank()?)? as i64);
        if let Some(from) = x.size(axis).known_int().filter(|&from| from <= MAX_DENSE_AXIS) {
            let positions = g.b.ints(&[from]).only().count_up();
            let matrix = op.columns(positions.unsqueeze(&[1]).equal(positions).cast(x.dtype()), &g.inputs[1..]);
            let blocks = || dy.reshape(&[dy.sizes(0, axis + 1), dy.sizes(axis + 1, i64::MAX).product()]);
            let dx = if axis == rank - 1 { dy.matmul(matrix) } else { matrix.transpose([1, 0]).matmul(blocks()) };
            return one(dx.shaped_like(x).cast(g.y().dtype()));
        }
        let [indices, weights] = op.probe(x, &g.inputs[1..]);
        let shares = dy.unsqueeze(&[axis + 1]) * weights.unsqueeze(&Vec::from_iter(2..rank - axis + 1));
        [super::indexing::scatter_back(x, axis, indices, shares)?.cast(g.y().dtype())]
    };
}
