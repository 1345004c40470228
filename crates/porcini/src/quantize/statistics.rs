//! What calibration finds out about a model's activations.

use std::collections::HashMap;

use porcini_ir::ValueId;

/// What is known of the main graph's values. It takes the same memory for any number of samples.
#[derive(Default)]
pub(super) struct Statistics {
    pub(super) ranges: HashMap<ValueId, Range>,
    /// By the layer's number.
    pub(super) moments: HashMap<usize, Moments>,
}

/// What an activation's bytes cover, and the relative L2 error that they then have.
#[derive(Clone, Copy)]
pub(super) struct Range {
    pub(super) ends: (f32, f32),
    pub(super) error: f64,
}

/// The mean and the mean square of each of a layer's input channels.
#[derive(Default)]
pub(super) struct Moments {
    pub(super) means: Vec<f64>,
    pub(super) squares: Vec<f64>,
    count: f64,
}

impl Moments {
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0.0
    }

    /// `values` is not empty, and has its channels along `axis`.
    pub(super) fn add(&mut self, values: &[f32], shape: &[usize], axis: usize) {
        let (channels, run) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
        let (mut sums, mut squares) = (vec![0.0; channels], vec![0.0; channels]);
        for (run, channel) in values.chunks(run).zip((0..channels).cycle()) {
            for value in run.iter().copied().map(f64::from) {
                (sums[channel], squares[channel]) = (sums[channel] + value, squares[channel] + value * value);
            }
        }
        let added = (values.len() / channels) as f64;
        self.count += added;
        for (means, sums) in [(&mut self.means, sums), (&mut self.squares, squares)] {
            means.resize(channels, 0.0);
            means.iter_mut().zip(sums).for_each(|(mean, sum)| *mean += (sum - added * *mean) / self.count);
        }
    }
}
