//! Learning-rate schedules.

use std::f64::consts::PI;

use porcini_tensor::{Result, ensure};

/// What the learning rate is multiplied by at each update.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Schedule {
    /// For how many updates it first rises evenly to one.
    pub warmup: u64,
    /// How it then falls.
    pub decay: Decay,
}

/// How a [`Schedule`] falls after its warm-up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum Decay {
    /// It does not.
    #[default]
    Constant,
    /// Evenly, to zero at update number `end`.
    Linear { end: u64 },
    /// Along half a cosine, to zero at update number `end`.
    Cosine { end: u64 },
    /// By `factor`, after `every` so many updates.
    Step { every: u64, factor: f64 },
}

impl Schedule {
    /// The factor for an update, of which the first is number 0.
    pub fn factor(&self, update: u64) -> f64 {
        let Some(since) = update.checked_sub(self.warmup) else { return (update + 1) as f64 / self.warmup as f64 };
        let progress = |end: u64| (since as f64 / end.saturating_sub(self.warmup).max(1) as f64).min(1.0);
        match self.decay {
            Decay::Constant => 1.0,
            Decay::Linear { end } => 1.0 - progress(end),
            Decay::Cosine { end } => (1.0 + (PI * progress(end)).cos()) / 2.0,
            Decay::Step { every, factor } => factor.powf((since / every.max(1)) as f64),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let is_sound = match self.decay {
            Decay::Constant => true,
            Decay::Linear { end } | Decay::Cosine { end } => end > 0,
            Decay::Step { every, factor } => every > 0 && factor.is_finite() && factor >= 0.0,
        };
        ensure!(is_sound, "the schedule {:?} needs a positive number of updates, and a finite factor", self.decay);
        Ok(())
    }
}
