//! Rounds weights to integers, and chooses the scales that do so best.

use porcini_ops::builtin::DequantizeLinear;
use porcini_tensor::{DType, Result, Tensor};

use super::layers::{Kind, Layer};
use super::statistics::Moments;

/// Which weights share a scale.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Sharing {
    /// All of them, symmetrically about zero.
    Layer,
    /// Those of one output channel, symmetrically about zero.
    Channel,
    /// This many neighbours along the summed axis, which share a zero point too.
    Block(usize),
}

/// The operands and the attributes of the `DequantizeLinear` that stands for a layer's weights.
pub(super) struct Rounded {
    pub(super) codes: Tensor,
    pub(super) scales: Tensor,
    /// Some engines need these even where they are all zero.
    pub(super) zero_points: Tensor,
    pub(super) op: DequantizeLinear,
    /// The relative L2 error of the weights.
    pub(super) error: f64,
    /// For each output channel, the mean error that this adds to it on the samples.
    pub(super) drift: Vec<f32>,
}

/// The numbers `(code - zero) * scale`, for the integers from `least` to `most`.
#[derive(Clone, Copy)]
struct Grid {
    scale: f32,
    zero: f32,
    least: f32,
    most: f32,
}

impl Grid {
    /// The grid of unsigned codes that spans a range which holds zero.
    fn spanning(low: f32, high: f32, most: f32) -> Self {
        let scale = usable(high / most - low / most);
        Self { scale, zero: (-low / scale).round().min(most), least: 0.0, most }
    }

    fn code(self, value: f32) -> f32 {
        // Adding this leaves no bits for a fraction. `round` would be a library call on a baseline x86-64.
        const ROUNDER: f32 = 12_582_912.0;
        ((value / self.scale + self.zero).max(self.least).min(self.most) + ROUNDER) - ROUNDER
    }

    /// The grid with the same zero point whose scale best fits the codes that this one gives, and its weighted error.
    fn refitted(self, values: &[f32], importance: &[f32]) -> (Self, f32) {
        let (mut product, mut steps, mut squares) = (0.0, 0.0, 0.0);
        for (&value, &weight) in values.iter().zip(importance) {
            let step = self.code(value) - self.zero;
            let miss = value - step * self.scale;
            (product, steps) = (product + weight * step * miss, steps + weight * step * step);
            squares += weight * miss * miss;
        }
        let change = if steps > 0.0 { product / steps } else { 0.0 };
        (Self { scale: usable(self.scale + change), ..self }, squares - change * product)
    }

    /// Searches near `self`. A coarse grid gains by clipping a little, and any gains by a scale that suits the values.
    fn improved(self, values: &[f32], importance: &[f32], has_zero_point: bool) -> Self {
        let stretches = [0.0, -0.4, 0.4, 0.8, 1.2, 1.8].map(|steps| self.most / (self.most + steps));
        let shifts: &[f32] = if has_zero_point { &[0.0, -1.0, 1.0] } else { &[0.0] };
        let stretched = stretches.iter().map(|stretch| Self { scale: usable(self.scale * stretch), ..self });
        let shifted = |grid: Self| shifts.iter().map(move |shift| Self { zero: grid.zero + shift, ..grid });
        let candidates = stretched.flat_map(shifted).filter(|grid| (grid.least..=grid.most).contains(&grid.zero));
        let fitted = candidates.map(|grid| grid.refitted(values, importance)).filter(|(_, error)| error.is_finite());
        fitted.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(self, |(grid, _)| grid)
    }
}

#[derive(Clone, Copy)]
struct Weight {
    value: f32,
    code: f32,
    grid: Grid,
}

impl Weight {
    fn miss(self) -> f64 {
        f64::from((self.code - self.grid.zero) * self.grid.scale - self.value)
    }
}

/// Rounds some of a filter's taps, which lie `stride` apart, the other way, so that their errors nearly cancel.
///
/// Neighbouring pixels are alike, so the sum of the errors matters more than any one of them.
fn balance(taps: &mut [Weight], stride: usize) {
    const WEIGHT_OF_SUM: f64 = 4.0;
    const MAX_CHANGES: usize = 16;
    for _ in 0..MAX_CHANGES {
        let sum: f64 = taps.iter().step_by(stride).map(|tap| tap.miss()).sum();
        let changes = taps.iter().enumerate().step_by(stride).map(|(at, &tap)| {
            let moved = Weight { code: (tap.code - sum.signum() as f32).clamp(tap.grid.least, tap.grid.most), ..tap };
            let (before, after) = (tap.miss(), moved.miss());
            let gain = before * before - after * after + WEIGHT_OF_SUM * (sum * sum - (sum + after - before).powi(2));
            (gain, at, moved)
        });
        match changes.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((gain, at, moved)) if gain > 0.0 => taps[at] = moved,
            _ => return,
        }
    }
}

/// Any scale suits zeros, and this one keeps products of scales clear of the subnormal numbers.
pub(super) fn usable(scale: f32) -> f32 {
    scale.max(1e-18)
}

fn extremes(values: &[f32]) -> (f32, f32) {
    values.iter().fold((0.0, 0.0), |(low, high), &value| (value.min(low), value.max(high)))
}

/// How to round one layer's weights.
pub(super) struct Rounding<'a> {
    pub(super) bits: u8,
    pub(super) sharing: Sharing,
    /// What its input channels held on the samples.
    pub(super) moments: Option<&'a Moments>,
    /// For each output channel, a scale that its own must reach. It may be empty.
    pub(super) least_scales: Vec<f32>,
}

impl Rounding<'_> {
    pub(super) fn apply(&self, layer: &Layer) -> Result<Rounded> {
        // With the output channels first and the summed axis last, whatever shares a scale is contiguous.
        let (channel_axis, rank) = (layer.channel_axis(), layer.weight.rank());
        let order: Vec<usize> = [channel_axis].into_iter().chain(2..rank).chain([1 - channel_axis]).collect();
        let back: Vec<usize> = (0..rank).filter_map(|axis| order.iter().position(|&own| own == axis)).collect();
        let arranged = layer.weight.permuted(&order)?;
        layer.weight.release_pages();
        let (values, depth) = (arranged.values::<f32>()?, layer.depth());
        let per_channel = values.len() / layer.channels();
        let grids = self.grids(&values, per_channel, &self.importance(depth));

        let dtype = self.dtype();
        let byte = |code: f32| code as i32 as u8 & (u8::MAX >> (8 - dtype.bits()));
        let mut codes = Tensor::zeros(dtype, arranged.shape())?;
        let (mut drift, mut misses, mut squares) = (Vec::new(), 0.0, 0.0);
        let groups = if let Kind::Conv(op) = &layer.kind { op.groups } else { 1 };
        let channels = values.chunks(per_channel).zip(codes.make_mut()?.chunks_mut(per_channel));
        for (channel, (values, codes)) in channels.enumerate() {
            let mut weights = self.nearest(values, &grids, channel, depth);
            (0..depth).filter(|_| per_channel > depth).for_each(|input| balance(&mut weights[input..], depth));
            for (weight, code) in weights.iter().zip(codes) {
                *code = byte(weight.code);
                (misses, squares) = (misses + weight.miss().powi(2), squares + f64::from(weight.value).powi(2));
            }
            let means = self.moments.map(|all| &all.means[channel / (layer.channels() / groups) * depth..][..depth]);
            let means = means.unwrap_or_default().iter().cycle();
            drift.push(weights.iter().zip(means).map(|(weight, mean)| weight.miss() * mean).sum::<f64>() as f32);
        }

        let scales: Vec<f32> = grids.iter().map(|grid| grid.scale).collect();
        let op = DequantizeLinear { to: DType::F32, axis: channel_axis as i64, block_size: 0 };
        let (scales, zero_points, op) = match self.sharing {
            Sharing::Layer => (Tensor::new(&[], &scales)?, Tensor::zeros(dtype, &[])?, op),
            Sharing::Channel => (Tensor::new(&[scales.len()], &scales)?, Tensor::zeros(dtype, &[scales.len()])?, op),
            Sharing::Block(block_size) => {
                let shape = [&arranged.shape()[..rank - 1], &[depth.div_ceil(block_size)]].concat();
                let zeros: Vec<u8> = grids.iter().map(|grid| byte(grid.zero)).collect();
                let zeros = Tensor::from_bytes(dtype, &shape, zeros.into())?.permuted(&back)?;
                let op = DequantizeLinear { axis: 1 - op.axis, block_size, ..op };
                (Tensor::new(&shape, &scales)?.permuted(&back)?, zeros, op)
            }
        };
        let error = if misses > 0.0 { (misses / squares).sqrt() } else { 0.0 };
        Ok(Rounded { codes: codes.permuted(&back)?, scales, zero_points, op, error, drift })
    }

    /// Codes are signed, unless they have zero points.
    fn dtype(&self) -> DType {
        match (self.sharing, self.bits) {
            (Sharing::Block(_), ..=4) => DType::U4,
            (Sharing::Block(_), _) => DType::U8,
            (_, ..=4) => DType::I4,
            _ => DType::I8,
        }
    }

    /// The weights of one output channel, each with the nearest code on its grid.
    fn nearest(&self, values: &[f32], grids: &[Grid], channel: usize, depth: usize) -> Vec<Weight> {
        let (first, size, row_len) = match self.sharing {
            Sharing::Layer => (0, values.len(), values.len()),
            Sharing::Channel => (channel, values.len(), values.len()),
            Sharing::Block(size) => (channel * values.len() / depth * depth.div_ceil(size), size, depth),
        };
        let mut weights = Vec::with_capacity(values.len());
        for (block, &grid) in values.chunks(row_len).flat_map(|row| row.chunks(size)).zip(&grids[first..]) {
            weights.extend(block.iter().map(|&value| Weight { value, code: grid.code(value), grid }));
        }
        weights
    }

    /// How much an error counts at each place along the summed axis.
    fn importance(&self, depth: usize) -> Vec<f32> {
        /// A channel that was quiet on the samples may not always be.
        const FLOOR: f64 = 0.1;
        let squares = self.moments.map(|moments| &moments.squares).filter(|squares| squares.len() == depth);
        let mean = squares.map_or(0.0, |squares| squares.iter().sum::<f64>() / depth as f64);
        match squares.filter(|_| mean > 0.0) {
            Some(squares) => squares.iter().map(|square| (square / mean + FLOOR) as f32).collect(),
            None => vec![1.0; depth],
        }
    }

    fn grids(&self, values: &[f32], per_channel: usize, importance: &[f32]) -> Vec<Grid> {
        let depth = importance.len();
        let symmetric = |values: &[f32], least_scales: &[f32]| {
            let ((low, high), most) = (extremes(values), f32::from((1u8 << (self.bits - 1)) - 1));
            let scale = least_scales.iter().fold(usable(high.max(-low) / most), |scale, &least| scale.max(least));
            let grid = Grid { scale, zero: 0.0, least: -most, most };
            match self.bits {
                7.. => grid,
                _ => grid.improved(values, &importance.repeat(values.len() / depth), false),
            }
        };
        match self.sharing {
            Sharing::Layer => vec![symmetric(values, &self.least_scales)],
            Sharing::Channel => {
                let least = |channel| self.least_scales.get(channel..=channel).unwrap_or_default();
                values.chunks(per_channel).enumerate().map(|(at, values)| symmetric(values, least(at))).collect()
            }
            Sharing::Block(size) => {
                let blocks = values.chunks(depth).flat_map(|row| row.chunks(size).zip(importance.chunks(size)));
                let fit = |(values, importance)| {
                    let (low, high) = extremes(values);
                    Grid::spanning(low, high, f32::from(u8::MAX >> (8 - self.bits))).improved(values, importance, true)
                };
                blocks.map(fit).collect()
            }
        }
    }
}
