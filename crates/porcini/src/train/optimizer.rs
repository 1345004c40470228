//! The optimisers, as formulas that join the step's graph. They follow PyTorch's.

use std::str::FromStr;

use porcini_ops::Expr;
use porcini_tensor::{Error, Result, ensure, error};

/// How gradients become updates.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the fields have their usual names")]
pub enum Optimizer {
    /// Stochastic gradient descent.
    Sgd { momentum: f64, nesterov: bool },
    /// Adam, or AdamW if its weight decay is `decoupled` from the gradient.
    Adam { betas: [f64; 2], epsilon: f64, decoupled: bool },
}

impl Optimizer {
    /// Plain gradient descent.
    pub const SGD: Self = Self::Sgd { momentum: 0.0, nesterov: false };
    /// Gradient descent with a momentum of 0.9.
    pub const MOMENTUM: Self = Self::Sgd { momentum: 0.9, nesterov: false };
    /// Adam, with its usual settings.
    pub const ADAM: Self = Self::Adam { betas: [0.9, 0.999], epsilon: 1e-8, decoupled: false };
    /// AdamW, with its usual settings.
    pub const ADAMW: Self = Self::Adam { betas: [0.9, 0.999], epsilon: 1e-8, decoupled: true };

    /// This one with some of its settings replaced. Those of another kind of optimiser are refused.
    pub fn tuned(
        self,
        momentum: Option<f64>,
        nesterov: bool,
        betas: Option<[f64; 2]>,
        epsilon: Option<f64>,
    ) -> Result<Self> {
        match self {
            Self::Sgd { momentum: usual, nesterov: was } if betas.is_none() && epsilon.is_none() => {
                Ok(Self::Sgd { momentum: momentum.unwrap_or(usual), nesterov: nesterov || was })
            }
            Self::Adam { betas: usual, epsilon: small, decoupled } if momentum.is_none() && !nesterov => {
                Ok(Self::Adam { betas: betas.unwrap_or(usual), epsilon: epsilon.unwrap_or(small), decoupled })
            }
            _ => Err(error!("momentum and nesterov are for SGD, and betas and epsilon for Adam")),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let is_sound = match *self {
            Self::Sgd { momentum, .. } => (0.0..=1.0).contains(&momentum),
            Self::Adam { betas, epsilon, .. } => betas.iter().all(|beta| (0.0..1.0).contains(beta)) && epsilon > 0.0,
        };
        ensure!(is_sound, "momentum and betas must lie from 0 up to 1, and epsilon above 0, in {self:?}");
        Ok(())
    }

    /// What it remembers for each weight.
    pub(super) fn slots(&self) -> &'static [&'static str] {
        match *self {
            Self::Sgd { momentum: 0.0, .. } => &[],
            Self::Sgd { .. } => &["momentum"],
            Self::Adam { .. } => &["mean", "square"],
        }
    }

    pub(super) fn usual_decay(&self) -> f64 {
        if matches!(self, Self::Adam { decoupled: true, .. }) { 0.01 } else { 0.0 }
    }

    /// The numbers that change from update to update: the step's size, and for Adam two factors.
    pub(super) fn rates(&self, lr: f64, decay: f64, update: u64) -> [f64; 3] {
        let Self::Adam { betas, .. } = *self else { return [lr, 1.0, 1.0] };
        let [first, second] = betas.map(|beta| 1.0 - beta.powf(update as f64 + 1.0));
        [lr / first, 1.0 / second.sqrt(), 1.0 - lr * decay]
    }

    /// The next weight, and then the next slots.
    pub(super) fn update<'b>(
        &self,
        weight: Expr<'b>,
        slots: &[Expr<'b>],
        gradient: Expr<'b>,
        rates: [Expr<'b>; 3],
        decay: f64,
    ) -> Vec<Expr<'b>> {
        let [size, correction, kept] = rates.map(|rate| rate.cast(weight.dtype()));
        let is_decoupled = matches!(self, Self::Adam { decoupled: true, .. });
        let gradient = if decay == 0.0 || is_decoupled { gradient } else { gradient + weight * decay };
        match *self {
            Self::Sgd { momentum: 0.0, .. } => vec![weight - gradient * size],
            Self::Sgd { momentum, nesterov } => {
                let velocity = slots[0] * momentum + gradient;
                vec![weight - if nesterov { gradient + velocity * momentum } else { velocity } * size, velocity]
            }
            Self::Adam { betas: [first, second], epsilon, .. } => {
                let mean = slots[0] * first + gradient * (1.0 - first);
                let square = slots[1] * second + gradient * gradient * (1.0 - second);
                let weight = if is_decoupled { weight * kept } else { weight };
                vec![weight - mean * size / (square.sqrt() * correction + epsilon), mean, square]
            }
        }
    }
}

impl FromStr for Optimizer {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let all = [("sgd", Self::SGD), ("momentum", Self::MOMENTUM), ("adam", Self::ADAM), ("adamw", Self::ADAMW)];
        let found = all.into_iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, optimizer)| optimizer);
        found.ok_or_else(|| error!("there is no optimizer {name:?}; there are {:?}", all.map(|(name, _)| name)))
    }
}
