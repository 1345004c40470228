//! Convolution and pooling with the channels last. A weight is (outputs, kernel..., inputs / groups).

use super::prelude::*;

/// How an image is padded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Padding {
    /// So that the output is `ceil(input / stride)` long, with any odd element at the end.
    Same,
    /// Not at all.
    #[default]
    Valid,
    /// By this much before each spatial axis, then after each.
    Explicit(Vec<usize>),
}

/// How a window slides. An empty list means ones.
#[derive(Clone, Debug, Default)]
pub struct Sliding {
    /// The step between windows, for each spatial axis.
    pub strides: Vec<usize>,
    /// The step between a window's taps.
    pub dilations: Vec<usize>,
    /// See [`Padding`].
    pub padding: Padding,
    /// Whether a pool's last window may overhang the padding.
    pub ceil_mode: bool,
}

/// A weight in the order that [`Conv`] and [`ConvInteger`] take.
pub fn filters(weight: Expr<'_>) -> Result<Expr<'_>> {
    let rank = weight.rank()?;
    ensure!(rank >= 3, "the weight {} has no kernel", weight.ty());
    Ok(weight.apply(Transpose::moving(rank, rank - 1, 1)))
}

impl Sliding {
    /// The attributes that every operator with a window has. Without `channels_last` they suit NCHW images.
    pub fn attrs(&self, channels_last: bool) -> Attrs {
        let attrs = Attrs::default().with("strides", &self.strides).with("dilations", &self.dilations);
        match &self.padding {
            Padding::Same => attrs.with("auto_pad", &AutoPad::SameUpper),
            Padding::Valid => attrs,
            Padding::Explicit(pads) => attrs.with("pads", pads),
        }
        .with("channels_last", &channels_last)
    }

    /// A convolution. `bias` may be absent.
    pub fn conv<'b>(&self, x: Expr<'b>, weight: Expr<'b>, bias: Expr<'b>, groups: usize) -> Result<Expr<'b>> {
        Ok(x.apply_with(Conv::from_attrs(&self.attrs(true).with("groups", &groups))?, &[filters(weight)?, bias]))
    }

    /// [`MaxPool`], [`SumPool`] or [`AveragePool`], which leaves the padding out of its count.
    pub fn pool<'b, T: Op>(&self, x: Expr<'b>, kernel: &[usize]) -> Result<Expr<'b>> {
        Ok(x.apply(T::from_attrs(
            &self.attrs(true).with("kernel", &kernel.to_vec()).with("ceil_mode", &self.ceil_mode),
        )?))
    }

    /// The gradient, by its input, of the convolution that slides so over an image of the spatial sizes `sizes`. If
    /// those are absent, they are `input * stride` with [`Padding::Same`], and else the least that fit.
    pub fn conv_transpose<'b>(
        &self,
        [x, weight, bias]: [Expr<'b>; 3],
        groups: usize,
        sizes: Expr<'b>,
    ) -> Result<Expr<'b>> {
        let (b, shape) = (x.builder(), known_ints(weight.shape(), "the weight's shape")?);
        let [outputs, ref kernel @ .., depth] = shape[..] else { return Err(error!("the weight has no kernel")) };
        let (rank, count) = (kernel.len(), groups as i64);
        ensure!(count > 0 && outputs % count == 0, "{outputs} filters do not form {groups} groups");
        let each = |list: &[usize]| if list.is_empty() { vec![1; rank] } else { list.to_vec() };
        let (strides, dilations, x) = (each(&self.strides), each(&self.dilations), with_rank(x, rank + 2)?);
        let pads = if let Padding::Explicit(pads) = &self.padding { pads.clone() } else { vec![0; 2 * rank] };
        let fits = [strides.len(), dilations.len(), pads.len()] == [rank, rank, 2 * rank];
        let in_range = strides.iter().chain(&dilations).chain(&pads).all(|&entry| entry < 1 << 24);
        ensure!(fits && in_range, "the strides, dilations and pads do not fit a weight of {shape:?}");

        let (sizes, mut crops) = (sizes.given().map(int_list), Vec::from_iter(pads.iter().map(|&pad| pad as i64)));
        let mut late_cuts = Vec::new();
        for (i, axis) in (0..rank).zip(1..) {
            let (stride, is_same) = (strides[i] as i64, self.padding == Padding::Same);
            let overlap = (kernel[i] - 1) * dilations[i] as i64 + 1 - stride;
            let size = sizes.map(|sizes| sizes.slice(0, axis - 1, axis));
            let excess = size.map(|size| x.size(axis) * stride as f64 - size);
            if let Some((size, excess)) = size.zip(excess).filter(|(_, excess)| excess.known_int().is_none()) {
                // Only a run knows how much to cut, so the result is made as long as it could have to be.
                let start = if is_same { (excess + overlap as f64).max(b.ints(&[0])) / 2.0 } else { b.ints(&[0]) };
                late_cuts.push((axis, start, start + size));
                crops[rank + i] = -stride;
            } else if let Some(excess) = excess.and_then(Expr::known_int).or(is_same.then_some(0)) {
                let total = excess.saturating_add(overlap);
                crops[i] = if is_same { total.max(0) / 2 } else { crops[i] };
                crops[rank + i] = total.saturating_sub(crops[i]);
            }
        }
        let grouped = weight.reshape(&[b.ints(&[&[count, outputs / count], &shape[1..]].concat())]);
        let by_input = grouped.apply(Transpose::moving(rank + 3, rank + 2, 1));
        let weight = by_input.reshape(&[b.ints(&[&[count * depth, outputs / count], kernel].concat())]);
        let to_first = Transpose::moving(rank + 2, rank + 1, 1);
        let op = ConvTranspose { strides, dilations, crops, groups };
        let y = x.apply(to_first.clone()).apply_with(op, &[weight, bias]).apply(to_first.inverse());
        let y = late_cuts.into_iter().fold(y, |y, (axis, start, end)| y.slice_between(axis, start, end));
        Ok(sizes.map_or(y, |sizes| y.reshape(&[y.size(0), sizes, y.size(-1)])))
    }
}
