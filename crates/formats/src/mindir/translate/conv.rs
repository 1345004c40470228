//! Convolution, and the options that every sliding window has.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("Conv2D", |n| layer(n, 2)),
    ("Conv3D", |n| layer(n, 3)),
    ("Conv2DTranspose Conv2DBackpropInput", |n| transposed_layer(n, 2, n.list(2, "input_sizes"))),
    ("Conv3DTranspose", |n| transposed_layer(n, 3, n.list(NO_INPUT, "input_size"))),
    ("Conv1DExt Conv2DExt Conv3DExt", |n| function(n, explicit(n, 4, "", spatial_rank(n)?)?, 6)),
    ("Conv1DPadding Conv2DPadding Conv3DPadding", |n| function(n, padding(n, 4, spatial_rank(n)?)?, 6)),
    ("ConvTranspose2D", |n| transposed_function(n, [5, 6, 7])),
    ("Convolution", |n| match n.flag(6, "transposed")? {
        true => transposed_function(n, [7, 8, 5]),
        false => function(n, explicit(n, 4, "", spatial_rank(n)?)?, 8),
    }),
];

/// A number for each spatial axis. A file may give one for all, or lead with those of the batch and the channels.
pub(super) fn per_axis(n: &MindNode, index: usize, names: &str, rank: usize) -> Result<Vec<usize>> {
    let list = match n.ints(index, names)?[..] {
        [only] => vec![only; rank],
        ref list => list[list.len().saturating_sub(rank)..].to_vec(),
    };
    let sizes: Option<Vec<usize>> = list.iter().map(|&size| size.try_into().ok()).collect();
    let sizes = sizes.filter(|sizes| [0, rank].contains(&sizes.len()));
    sizes.ok_or_else(|| error!("{list:?} is not a size for each of {rank} axes"))
}

/// The same padding before and after each axis.
pub(super) fn explicit(n: &MindNode, index: usize, names: &str, rank: usize) -> Result<Padding> {
    Ok(Padding::Explicit(per_axis(n, index, names, rank)?.repeat(2)))
}

/// `pad_list` has the two sides of each axis together. With SAME it holds only for the sizes of the export.
pub(super) fn padding(n: &MindNode, index: usize, rank: usize) -> Result<Padding> {
    Ok(match n.choice(index, "pad_mode padding", &["pad", "same", "valid", "calculated"], "valid")? {
        "same" => Padding::Same,
        "valid" => Padding::Valid,
        _ => {
            let pads = per_axis(n, NO_INPUT, "pad_list pad", 2 * rank)?;
            Padding::Explicit([0, 1].iter().flat_map(|&side| pads.iter().skip(side).step_by(2)).copied().collect())
        }
    })
}

fn spatial_rank(n: &MindNode) -> Result<usize> {
    n.input(1).rank()?.checked_sub(2).ok_or_else(|| error!("the weight {} has no kernel", n.input(1).ty()))
}

fn layer_options(n: &MindNode, rank: usize) -> Result<(Sliding, usize)> {
    require_channels_first(n, NO_INPUT)?;
    let [strides, dilations] = ["strides stride", "dilations dilation"].map(|names| per_axis(n, NO_INPUT, names, rank));
    let sliding =
        Sliding { strides: strides?, dilations: dilations?, padding: padding(n, NO_INPUT, rank)?, ceil_mode: false };
    Ok((sliding, n.get_or(NO_INPUT, "group groups", 1)?))
}

fn convolve<'b>(n: &MindNode<'b>, sliding: &Sliding, groups: usize) -> Result<Exprs<'b>> {
    one(n.b.apply(Conv::from_attrs(&sliding.attrs(false).with("groups", &groups))?, &n.alike::<3>()))
}

fn layer<'b>(n: &MindNode<'b>, rank: usize) -> Result<Exprs<'b>> {
    layer_options(n, rank).and_then(|(sliding, groups)| convolve(n, &sliding, groups))
}

/// The operands are the input, the weight, the bias, the strides, the padding and the dilations.
fn function<'b>(n: &MindNode<'b>, padding: Padding, groups: usize) -> Result<Exprs<'b>> {
    let [strides, dilations] = [3, 5].map(|index| per_axis(n, index, "", spatial_rank(n)?));
    let sliding = Sliding { strides: strides?, dilations: dilations?, padding, ceil_mode: false };
    convolve(n, &sliding, n.get(groups, "groups")?)
}

fn transposed_layer<'b>(n: &MindNode<'b>, rank: usize, shape: Expr<'b>) -> Result<Exprs<'b>> {
    let (sliding, groups) = layer_options(n, rank)?;
    let is_open = |size: &Expr| size.known_int().is_some_and(|size| size < 0);
    let sizes = match shape.given().map(|shape| shape.slice(0, 2, END)) {
        Some(sizes) if !entries(sizes)?.iter().any(is_open) => sizes,
        _ if sliding.padding == Padding::Same => Expr::absent(n.b),
        _ => spread_sizes(n, &sliding, &per_axis(n, NO_INPUT, "output_padding", rank)?)?,
    };
    spread(n, &sliding, groups, Expr::absent(n.b), sizes)
}

/// The positions are those of the output's padding, the groups and the dilations.
fn transposed_function<'b>(n: &MindNode<'b>, [extra, groups, dilations]: [usize; 3]) -> Result<Exprs<'b>> {
    let rank = spatial_rank(n)?;
    let [strides, dilations, extra] = [3, dilations, extra].map(|index| per_axis(n, index, "", rank));
    let sliding =
        Sliding { strides: strides?, dilations: dilations?, padding: explicit(n, 4, "", rank)?, ceil_mode: false };
    spread(n, &sliding, n.get(groups, "groups")?, n.input(2), spread_sizes(n, &sliding, &extra?)?)
}

fn spread_sizes<'b>(n: &MindNode<'b>, sliding: &Sliding, extra: &[usize]) -> Result<Expr<'b>> {
    let rank = spatial_rank(n)?;
    let list = |list: &[usize], default| match list {
        [] => n.b.ints(&[default]),
        _ => n.b.ints(&Vec::from_iter(list.iter().map(|&entry| entry as i64))),
    };
    let pads = if let Padding::Explicit(pads) = &sliding.padding { &pads[..] } else { &[] };
    let (before, after) = pads.split_at(rank.min(pads.len()));
    let [size, kernel] = n.first().map(|x| x.sizes(2, END) - 1.0);
    let reach = size * list(&sliding.strides, 1) + kernel * list(&sliding.dilations, 1) + 1.0;
    Ok(reach + list(extra, 0) - list(before, 0) - list(after, 0))
}

/// The shared formula has the channels last. Its transposes and these cancel.
fn spread<'b>(
    n: &MindNode<'b>,
    sliding: &Sliding,
    groups: usize,
    bias: Expr<'b>,
    sizes: Expr<'b>,
) -> Result<Exprs<'b>> {
    let ([x, weight], rank, count) = (n.first(), spatial_rank(n)? + 2, n.b.ints(&[groups.max(1) as i64]));
    let grouped = weight.reshape(&[count, weight.size(0) / count, weight.sizes(1, END)]);
    let by_output = grouped.apply(Transpose::moving(rank + 1, 1, rank));
    let weight = by_output.reshape(&[weight.size(1) * count, by_output.sizes(2, END)]);
    let to_last = Transpose::moving(rank, 1, rank - 1);
    one(sliding.conv_transpose([x.apply(to_last.clone()), weight, bias], groups, sizes)?.apply(to_last.inverse()))
}
