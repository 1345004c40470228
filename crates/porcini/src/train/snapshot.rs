//! The weights and the optimiser's memory at one moment.

use porcini_tensor::{Result, Tensor};

/// A trainer's tensors, in the form that they are kept in, and its counts.
#[derive(Clone, Default)]
pub(super) struct Snapshot {
    pub(super) weights: Vec<Tensor>,
    pub(super) statistics: Vec<Tensor>,
    /// The optimiser's, weight by weight.
    pub(super) slots: Vec<Tensor>,
    pub(super) updates: u64,
    /// The weights of which it has only some rows, with their numbers. The next snapshot has the others.
    pub(super) partial: Vec<(usize, Tensor)>,
}

impl Snapshot {
    /// With the rows that it lacks taken from the one after it.
    pub(super) fn completed(&self, next: &Self) -> Result<Self> {
        let mut whole = Self { partial: Vec::new(), ..self.clone() };
        for (index, numbers) in &self.partial {
            whole.weights[*index] = super::rows::undone(&next.weights[*index], numbers, &self.weights[*index])?;
        }
        Ok(whole)
    }

    pub(super) fn is_finite(&self) -> bool {
        self.weights.iter().chain(&self.statistics).chain(&self.slots).all(is_finite)
    }
}

pub(super) fn is_finite(tensor: &Tensor) -> bool {
    match tensor.values::<f32>() {
        Ok(values) => values.iter().fold(true, |all, x| all & x.is_finite()),
        Err(_) => tensor.numbers::<f64>().is_ok_and(|values| values.iter().all(|x| x.is_finite())),
    }
}
