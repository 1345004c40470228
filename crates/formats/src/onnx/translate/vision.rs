//! Sampling grids, regions of interest, boxes and image patches.

use super::nn::{conv_op, window};
use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("AffineGrid", affine_grid),
    ("Col2Im", columns_to_image),
    ("DeformConv", deformable_conv),
    ("GridSample", grid_sample),
    ("MaxRoiPool", max_roi_pool),
    ("NonMaxSuppression", non_max_suppression),
    ("RoiAlign", roi_align),
];

/// The entries of a list whose length is known, each as a list of one.
fn entries(list: Expr<'_>) -> Result<Exprs<'_>> {
    let len = list.ty().elements().ok_or_else(|| error!(Unsupported: "{} is no short list of sizes", list.ty()))?.len();
    all((0..len as i64).map(|i| list.slice(0, i, i + 1)))
}

fn affine_grid<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (theta, sizes) = (with_rank(n.input(0), 3)?.widened(), n.input(1).slice(0, 2, END));
    let (sides, align_corners) = (entries(sizes)?, n.flag("align_corners")?);
    let coordinates = |(axis, side): (usize, &Expr<'b>)| {
        let (index, side) = (side.count_up().cast(theta.dtype()), side.cast(theta.dtype()));
        let fraction = if align_corners { index / (side - 1.0).max(side.like(1.0)) } else { (index + 0.5) / side };
        along(fraction * 2.0 - 1.0, axis as i64, sides.len() as i64)
    };
    // A point lists the last axis first, and ends with a one.
    let points = sides.iter().enumerate().rev().map(coordinates).chain([theta.like(1.0)]);
    let points = stack(points.map(|coordinate| coordinate.expand(sizes).flat()), 1);
    let moved = dense(points, theta);
    one(moved.reshape(&[theta.size(0), sizes, sizes.size(0)]).cast(n.input(0).dtype()))
}

fn grid_sample<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (x, grid, align_corners) = (as_float(n.input(0)), n.input(1).widened(), n.flag("align_corners")?);
    let [linear, cubic] = if n.opset >= 20 { ["linear", "cubic"] } else { ["bilinear", "bicubic"] };
    let filter = n.choice("mode", &[(linear, Filter::Linear), ("nearest", Filter::Nearest), (cubic, Filter::Cubic)])?;
    let mirror = if align_corners { Border::Reflect } else { Border::Symmetric };
    let border =
        n.choice("padding_mode", &[("zeros", Border::Zeros), ("border", Border::Edge), ("reflection", mirror)])?;
    one(sample_grid(x, grid, Sample { filter, border }, align_corners).cast(n.input(0).dtype()))
}

fn roi_align<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [x, corners, images] = n.first();
    let alignments = [("half_pixel", true), ("output_half_pixel", false)];
    let is_centred = n.opset >= 16 && n.choice("coordinate_transformation_mode", &alignments)?;
    let corners = corners.widened() * n.attr_or("spatial_scale", 1.0)?;
    let (start, extent) = (corners.slice(1, 0, 2), corners.slice(1, 2, END) - corners.slice(1, 0, 2));
    let region = if is_centred { [start - 0.5, extent] } else { [start, extent.max(extent.like(1.0))] };
    let op = RoiPool {
        bins: vec![n.attr_or("output_height", 1)?, n.attr_or("output_width", 1)?],
        mode: n.choice("mode", &[("avg", RoiMode::Mean), ("max", RoiMode::LargestTerm)])?,
        samples: n.attr_or("sampling_ratio", 0i64)?.max(0) as usize,
    };
    one(x.apply_with(op, &[Expr::concat(n.b, 1, &region), images]))
}

fn max_roi_pool<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (x, rows) = (n.input(0), n.input(1).widened());
    let corners = rows.slice(1, 1, END) * n.attr_or("spatial_scale", 1.0)?;
    // Corners round to whole elements, with a tie going away from zero, and both belong to the region.
    let corners = round_away(corners);
    let (start, end) = (corners.slice(1, 0, 2), corners.slice(1, 2, END));
    let op = RoiPool { bins: n.attr("pooled_shape")?, mode: RoiMode::Largest, samples: 0 };
    let regions = Expr::concat(n.b, 1, &[start, (end - start).relu() + 1.0]);
    one(x.apply_with(op, &[regions, rows.at(1, 0).cast(DType::I64)]))
}

fn non_max_suppression<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [mut boxes, scores, most, most_overlap, least_score] = n.first();
    if n.flag("center_point_box")? {
        let (centre, reach) = (boxes.slice(2, 0, 2), boxes.slice(2, 2, END) * 0.5);
        boxes = Expr::concat(n.b, 2, &[centre - reach, centre + reach]);
    }
    let (most, most_overlap) =
        (most.given().unwrap_or(n.b.ints(&[0])), most_overlap.given().unwrap_or(boxes.like(0.0)));
    one(boxes.apply_with(NonMaxSuppression {}, &[scores, most, most_overlap, least_score]))
}

/// The windows of a convolution whose sizes need not be known.
struct Patches<'b> {
    kernel: Exprs<'b>,
    strides: Exprs<'b>,
    dilations: Exprs<'b>,
    pads_before: Exprs<'b>,
    /// The size of each spatial axis with its padding.
    padded: Exprs<'b>,
    /// The number of windows along each.
    counts: Exprs<'b>,
}

impl<'b> Patches<'b> {
    fn new(b: &'b porcini_ops::Builder, conv: &Conv, image: Expr<'b>, kernel: Expr<'b>) -> Result<Self> {
        let (image, kernel) = (entries(image)?, entries(kernel)?);
        let unknown = |len| vec![porcini_ir::Dim::Unknown; len];
        conv.window().axes(&unknown(image.len()), &unknown(kernel.len()))?;
        ensure!(conv.auto_pad == AutoPad::Explicit && !image.is_empty(), "needs spatial axes, and explicit padding");
        let axes = 0..image.len();
        let per_axis = |list: &[usize], first: usize, default: usize| -> Exprs<'b> {
            axes.clone().map(|axis| b.ints(&[*list.get(first + axis).unwrap_or(&default) as i64])).collect()
        };
        let (strides, dilations) = (per_axis(&conv.strides, 0, 1), per_axis(&conv.dilations, 0, 1));
        let (pads_before, pads_after) = (per_axis(&conv.pads, 0, 0), per_axis(&conv.pads, image.len(), 0));
        let padded: Exprs = axes.clone().map(|i| pads_before[i] + image[i] + pads_after[i]).collect();
        let counts = axes.map(|i| (padded[i] - (kernel[i] - 1.0) * dilations[i] - 1.0) / strides[i] + 1.0).collect();
        Ok(Self { kernel, strides, dilations, pads_before, padded, counts })
    }

    /// Where each tap of each window lies along one axis of the padded image. It broadcasts to (kernel..., counts...).
    fn positions(&self, axis: usize) -> Expr<'b> {
        let (at, rank) = (axis as i64, self.kernel.len() as i64);
        along(self.kernel[axis].count_up() * self.dilations[axis], at, 2 * rank)
            + along(self.counts[axis].count_up() * self.strides[axis], at, rank)
    }
}

fn columns_to_image<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [x, image, kernel] = n.first();
    let (x, patches) = (with_rank(x, 3)?, Patches::new(n.b, &Conv::from_attrs(&window(n)?)?, image, kernel)?);
    let [padded, counts, starts] =
        [&patches.padded, &patches.counts, &patches.pads_before].map(|sizes| Expr::concat(n.b, 0, sizes));
    let offset = |outer: Expr<'b>, axis: usize| outer * patches.padded[axis] + patches.positions(axis);
    let offsets = (1..patches.padded.len()).fold(patches.positions(0), offset).flat();
    let planes = Expr::concat(n.b, 0, &[x.size(0), x.size(1) / kernel.product()]);
    let columns = x.reshape(&[planes, kernel.product() * counts.product()]);
    let canvas = x.like(0.0).expand(Expr::concat(n.b, 0, &[planes, padded.product()]));
    let sums =
        canvas.apply_with(ScatterElements { axis: 2, merge: Merge::Add }, &[offsets.expand(columns.shape()), columns]);
    let spatial = n.b.ints(&Vec::from_iter(2..2 + patches.padded.len() as i64));
    one(sums.reshape(&[planes, padded]).apply_with(Slice {}, &[starts, starts + image, spatial]))
}

/// Samples every tap of every window, which leaves a matrix product for each group.
fn deformable_conv<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let [x, weight, offsets, bias, mask] = n.first().map(Expr::widened);
    let (conv, image, kernel) = (conv_op(n, weight)?, x.sizes(2, END), weight.sizes(2, END));
    let patches = Patches::new(n.b, &conv, image, kernel)?;
    let (rank, counts) = (patches.kernel.len(), Expr::concat(n.b, 0, &patches.counts));
    let [groups, offset_groups] = [conv.groups, n.attr_or("offset_group", 1)?].map(|count| n.b.ints(&[count as i64]));
    ensure!(groups.min(offset_groups).known_int() > Some(0), "needs at least one group");

    let batch = x.size(0) * offset_groups;
    let offsets = offsets.reshape(&[batch, kernel, kernel.size(0), counts]);
    let position = |axis: usize| {
        (patches.positions(axis) - patches.pads_before[axis]).cast(x.dtype()) + offsets.at(rank as i64 + 1, axis as i64)
    };
    let images = x.reshape(&[batch, x.size(1) / offset_groups, image]);
    let sampler = Sample { filter: Filter::Linear, border: Border::Zeros };
    let taps = images.apply_with(sampler, &[stack((0..rank).map(position), -1)]);
    let taps = mask.given().map_or(taps, |mask| taps * mask.reshape(&[batch, kernel, counts]).unsqueeze(&[1]));

    let depth = weight.sizes(1, END).product();
    let filters = weight.reshape(&[groups, weight.size(0) / groups, depth]);
    let y = filters.matmul(taps.reshape(&[x.size(0), groups, depth, counts.product()]));
    let y = y.reshape(&[x.size(0), weight.size(0), counts]);
    one(bias.given().map_or(y, |bias| y + along(bias, 1, rank as i64 + 2)).cast(n.input(0).dtype()))
}
