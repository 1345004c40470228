//! Which samples make each batch.

use std::num::NonZeroUsize;

use fastrand::Rng;
use porcini::Model;

use crate::failure::{Failure, Result};

const DEFAULT_BATCH_SIZE: usize = 32;

/// How an epoch is cut up. It is a whole number of updates, so none is left half made at its end.
pub struct Epochs {
    samples: usize,
    /// The most samples that the model is given at once.
    pub batch_size: usize,
    /// Whether the model takes no other number.
    pub is_fixed: bool,
    /// How many batches make an update.
    pub accumulate: usize,
    seed: u64,
}

impl Epochs {
    /// A model that fixes its batch size reaches a larger one by accumulating gradients.
    pub fn new(model: &Model, samples: usize, asked: Option<NonZeroUsize>, accumulate: u32, seed: u64) -> Result<Self> {
        let fixed = model.inputs().iter().find_map(|input| input.shape.as_ref()?.first()?.size());
        let (batch_size, parts) = match (fixed, asked.map(NonZeroUsize::get)) {
            (None, asked) => (asked.unwrap_or(DEFAULT_BATCH_SIZE).min(samples), 1),
            (Some(0), _) => return Err(Failure::Refusal("the model takes batches of no samples".into())),
            (Some(fixed), Some(asked)) if !asked.is_multiple_of(fixed) => {
                let message = format!("the model takes batches of {fixed}, so --batch-size must be a multiple of that");
                return Err(Failure::WrongCall(message));
            }
            (Some(fixed), asked) => (fixed, (asked.unwrap_or(DEFAULT_BATCH_SIZE) / fixed).max(1)),
        };
        let accumulate = parts.saturating_mul(accumulate as usize).min(samples.div_ceil(batch_size));
        Ok(Self { samples, batch_size, is_fixed: fixed.is_some(), accumulate, seed })
    }

    /// How many updates an epoch has.
    pub fn updates(&self) -> usize {
        self.samples.div_ceil(self.batch_size * self.accumulate)
    }

    /// How many batches an epoch has.
    pub fn len(&self) -> usize {
        self.updates() * self.accumulate
    }

    /// The samples of each batch, which depend on the seed and the epoch alone.
    pub fn batches(&self, epoch: usize) -> Vec<Vec<usize>> {
        let mut order: Vec<_> = (0..self.samples).collect();
        Rng::with_seed(Rng::with_seed(self.seed).u64(..).wrapping_add(epoch as u64)).fork().shuffle(&mut order);
        // Where the last update has too few samples, the first ones come again.
        let least = if self.is_fixed { self.batch_size } else { 1 } * self.accumulate;
        let group_size = self.batch_size * self.accumulate;
        let needed = (self.updates() - 1) * group_size + least;
        let order: Vec<_> = order.iter().copied().cycle().take(needed.max(self.samples)).collect();
        let parts = |group: &[usize]| {
            let bound = |part: usize| part * group.len() / self.accumulate;
            Vec::from_iter((0..self.accumulate).map(|part| group[bound(part)..bound(part + 1)].to_vec()))
        };
        order.chunks(group_size).flat_map(parts).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_sample_is_in_a_batch_that_the_model_takes() {
        let mut rng = Rng::with_seed(0);
        for seed in 0..500 {
            let (samples, batch_size, accumulate) = (rng.usize(1..40), rng.usize(1..9), rng.usize(1..5));
            let epochs = Epochs { samples, batch_size, is_fixed: rng.bool(), accumulate, seed };
            let batches = epochs.batches(0);
            let sizes = if epochs.is_fixed { batch_size } else { 1 }..=batch_size;
            assert_eq!(batches.len(), epochs.len());
            assert!(batches.iter().all(|batch| sizes.contains(&batch.len())));
            assert_eq!(BTreeSet::from_iter(batches.concat()), (0..samples).collect());
            assert!(epochs.is_fixed || accumulate > 1 || batches.concat().len() == samples);
            assert!(samples < 20 || batches != epochs.batches(1));
        }
    }
}
