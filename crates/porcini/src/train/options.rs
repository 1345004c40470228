//! How a model is trained.

use porcini_ir::Name;
use porcini_tensor::{Result, ensure};

use super::{Loss, Optimizer, Schedule};

/// The settings of a [`Trainer`](super::Trainer).
///
/// A pattern matches a weight by its own name or by that of a node which reads it. `*` stands for any text and `?` for
/// one character, and `fc` matches `fc.weight` too.
#[derive(Clone, Debug)]
pub struct TrainOptions {
    /// What is made smaller.
    pub loss: Loss,
    /// The output that the loss is of. The default is the first that is a float.
    pub output: Option<Name>,
    /// The axis of the classes, for cross-entropy. The default is 1 for images and volumes, and else the last.
    pub class_axis: Option<i64>,
    /// How gradients become updates.
    pub optimizer: Optimizer,
    /// The learning rate.
    pub lr: f64,
    /// How the learning rate changes.
    pub schedule: Schedule,
    /// The weight decay. The default is 0.01 for AdamW, and else none.
    pub weight_decay: Option<f64>,
    /// The L2 norm, of all the gradients together, that a larger one is scaled down to.
    pub clip_norm: Option<f64>,
    /// How many batches have their gradients averaged for each update.
    pub accumulate: usize,
    /// Patterns for the weights to train. The default is all of them.
    pub train: Option<Vec<String>>,
    /// Patterns for weights to leave as they are.
    pub freeze: Vec<String>,
    /// The number of outputs of a new last layer, which is always trained.
    pub head: Option<usize>,
    /// Whether to train low-rank updates to the chosen dense layers, in place of the weights.
    pub lora: Option<Lora>,
    /// Patterns for the nodes whose results are computed again for the gradient, and so need not be kept.
    pub recompute: Vec<String>,
    /// Whether BatchNorm uses each batch's statistics, and updates its stored ones.
    pub update_statistics: bool,
    /// What new weights and the model's random numbers are drawn from.
    pub seed: u64,
}

/// A low-rank update: a weight `w` acts as `w + a · b * alpha / rank`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lora {
    /// The columns of `a`, and the rows of `b`.
    pub rank: usize,
    /// What scales the update.
    pub alpha: f64,
}

impl Default for TrainOptions {
    fn default() -> Self {
        Self {
            loss: Loss::CrossEntropy,
            output: None,
            class_axis: None,
            optimizer: Optimizer::SGD,
            lr: 1e-3,
            schedule: Schedule::default(),
            weight_decay: None,
            clip_norm: None,
            accumulate: 1,
            train: None,
            freeze: Vec::new(),
            head: None,
            lora: None,
            recompute: Vec::new(),
            update_statistics: false,
            seed: 0,
        }
    }
}

impl TrainOptions {
    /// The weight decay, or else the optimiser's usual one.
    pub(super) fn decay(&self) -> f64 {
        self.weight_decay.unwrap_or(self.optimizer.usual_decay())
    }

    pub(super) fn check(&self) -> Result<()> {
        let amounts = [
            ("lr", Some(self.lr)),
            ("weight_decay", self.weight_decay),
            ("clip_norm", self.clip_norm),
            ("LoRA's alpha", self.lora.map(|lora| lora.alpha)),
        ];
        for (name, amount) in amounts.into_iter().filter_map(|(name, amount)| Some((name, amount?))) {
            ensure!(amount.is_finite() && amount >= 0.0, "{name} must be finite and not negative, but is {amount}");
        }
        for (name, count) in [
            ("accumulate", Some(self.accumulate)),
            ("head", self.head),
            ("LoRA's rank", self.lora.map(|lora| lora.rank)),
        ] {
            ensure!(count != Some(0), "{name} must be at least 1");
        }
        self.optimizer.check().and(self.schedule.check())
    }
}

pub(super) fn matches(pattern: &str, name: &str) -> bool {
    let is_part = name.trim_start_matches('/').strip_prefix(pattern).is_some_and(|rest| rest.starts_with(['.', '/']));
    is_part || wildmatch::WildMatch::new(pattern).matches(name)
}
