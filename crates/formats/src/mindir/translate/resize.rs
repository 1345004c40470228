//! Resampling images.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("DepthToSpace", |n| one(blocks(n, "block_size", false)?.depth_to_space(n.x())?)),
    ("GridSampler2D GridSampler3D", grid_sample),
    ("PixelShuffle", |n| one(blocks(n, "upscale_factor", true)?.depth_to_space(n.x())?)),
    ("ResizeBicubic", bicubic),
    ("ResizeBilinear ResizeBilinearV2", |n| image(n, false)),
    ("ResizeLinear1D", linear),
    ("ResizeNearestNeighbor ResizeNearestNeighborV2", |n| image(n, true)),
    ("SpaceToDepth", |n| one(blocks(n, "block_size", false)?.space_to_depth(n.x())?)),
    ("UpsampleBicubic2D", |n| upsample(n, Interpolation::Cubic)),
    ("UpsampleLinear1D UpsampleBilinear2D UpsampleTrilinear3D", |n| upsample(n, Interpolation::Linear)),
    ("UpsampleNearest1D UpsampleNearest2D UpsampleNearest3D", |n| upsample(n, Interpolation::Floor)),
];

fn blocks(n: &MindNode, name: &str, by_channel: bool) -> Result<Blocks> {
    require_channels_first(n, NO_INPUT)?;
    Ok(Blocks { side: n.get(1, name)?, by_channel, channels_last: false })
}

fn image<'b>(n: &MindNode<'b>, nearest: bool) -> Result<Exprs<'b>> {
    let (align_corners, half_pixel) = (n.flag(2, "align_corners")?, n.flag(3, "half_pixel_centers")?);
    one(resize(n.x(), &[2, 3], n.list(1, "size"), Resampling { nearest, align_corners, half_pixel })?)
}

fn linear<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let mode =
        n.choice(2, "coordinate_transformation_mode", &["asymmetric", "align_corners", "half_pixel"], "align_corners")?;
    let how = Resampling { nearest: false, align_corners: mode == "align_corners", half_pixel: mode == "half_pixel" };
    one(resize(n.x(), &[2], n.list(1, "size"), how)?)
}

/// TensorFlow's, whose cubic differs from PyTorch's when half pixels are aligned.
fn bicubic<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let alignment = match (n.flag(2, "align_corners")?, n.flag(3, "half_pixel_centers")?) {
        (true, _) => Alignment::AlignCorners,
        (_, true) => Alignment::HalfPixel,
        _ => Alignment::Asymmetric,
    };
    let op = resizing(Interpolation::Cubic, alignment)?;
    let is_half_pixel = alignment == Alignment::HalfPixel;
    let op = if is_half_pixel { ResizeAxis { cubic_coefficient: -0.5, exclude_outside: true, ..op } } else { op };
    resample(n.x(), &op, [Expr::absent(n.b), n.list(1, "size")])
}

/// The operands are the sizes or else the scales, as in PyTorch.
fn upsample<'b>(n: &MindNode<'b>, interpolation: Interpolation) -> Result<Exprs<'b>> {
    let alignment = match n.flag(3, "align_corners")? {
        true => Alignment::AlignCorners,
        false if interpolation == Interpolation::Floor => Alignment::Asymmetric,
        false => Alignment::HalfPixel,
    };
    let (op, scales) = (resizing(interpolation, alignment)?, n.operand(2, "scales").cast(DType::F32));
    if alignment != Alignment::AlignCorners || scales.is_absent() {
        return resample(n.x(), &op, [scales, n.list(1, "output_size")]);
    }
    // Corners line up with the size after it is rounded down.
    let sizes = (n.x().sizes(2, END).cast(DType::F32) * scales).floor().cast(DType::I64);
    resample(n.x(), &op, [Expr::absent(n.b), sizes])
}

fn resample<'b>(x: Expr<'b>, op: &ResizeAxis, [scales, sizes]: [Expr<'b>; 2]) -> Result<Exprs<'b>> {
    let amounts = Amounts { scales, sizes, region: Expr::absent(x.builder()) };
    one(resize_axes(x, Some(Vec::from_iter(2..x.rank()? as i64)), &amounts, op)?)
}

fn grid_sample<'b>(n: &MindNode<'b>) -> Result<Exprs<'b>> {
    let is_nearest = n.choice(2, "interpolation_mode", &["bilinear", "nearest"], "bilinear")? == "nearest";
    let align_corners = n.flag(4, "align_corners")?;
    let border = match n.choice(3, "padding_mode", &["zeros", "border", "reflection"], "zeros")? {
        "zeros" => Border::Zeros,
        "border" => Border::Edge,
        _ if align_corners => Border::Reflect,
        _ => Border::Symmetric,
    };
    let op = Sample { filter: if is_nearest { Filter::Nearest } else { Filter::Linear }, border };
    one(sample_grid(n.x().widened(), n.input(1).widened(), op, align_corners))
}
