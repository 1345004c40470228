//! Taking all that training has changed out of a trainer, and putting it back.

use std::collections::BTreeMap;

use porcini_ir::Name;
use porcini_tensor::{Result, Tensor, ensure, error};

use super::Trainer;
use super::network::Variable;
use super::snapshot::Snapshot;

/// What a trainer needs to go on exactly where another stopped.
#[derive(Clone, Debug, Default)]
pub struct State {
    /// Each trained weight under its own name, and what is remembered of it under `name::what`.
    pub tensors: Vec<(Name, Tensor)>,
    /// The counts of updates and of batches, and the seed.
    pub metadata: BTreeMap<String, String>,
}

const SUM: &str = "gradient_sum";

impl Trainer {
    /// Each tensor of a state, in the order weights, statistics, slots, sums.
    fn layout(&self, has_sums: bool) -> Vec<(Name, &Variable)> {
        let (weights, slots) = (&self.network.weights, self.options.optimizer.slots());
        let part = |weight: &Variable, what: &str| Name::from(format!("{}::{what}", weight.name));
        let own = weights.iter().chain(&self.network.statistics).map(|variable| (variable.name.clone(), variable));
        let slots = weights.iter().flat_map(|weight| slots.iter().map(move |slot| (part(weight, slot), weight)));
        own.chain(slots).chain(weights.iter().filter(|_| has_sums).map(|weight| (part(weight, SUM), weight))).collect()
    }

    /// Everything that training has changed, as of the last good weights.
    pub fn state(&self) -> Result<State> {
        let Snapshot { weights, statistics, slots, updates, .. } = &self.last_good()?;
        let sums = if self.summed > 0 { &self.sums[..] } else { &[] };
        let kept = weights.iter().chain(statistics).chain(slots).chain(sums);
        let tensors = self
            .layout(self.summed > 0)
            .into_iter()
            .zip(kept)
            .map(|((name, variable), kept)| Ok((name, variable.show(kept)?)));
        let counts = [
            ("updates", *updates),
            ("batches", self.batches),
            ("summed", self.summed as u64),
            ("seed", self.options.seed),
        ];
        Ok(State {
            tensors: tensors.collect::<Result<_>>()?,
            metadata: counts.map(|(name, count)| (name.to_owned(), count.to_string())).into(),
        })
    }

    /// Goes on from a state of a trainer for the same weights and optimiser. After an error nothing has changed.
    pub fn restore(&mut self, state: &State) -> Result<()> {
        let count = |name: &str| {
            state
                .metadata
                .get(name)
                .and_then(|text| text.parse::<u64>().ok())
                .filter(|&count| name == "seed" || count < 1 << 62)
                .ok_or_else(|| error!("the state has no count of {name:?}"))
        };
        let [updates, batches, summed, seed] = [count("updates")?, count("batches")?, count("summed")?, count("seed")?];
        ensure!(
            summed < self.options.accumulate as u64,
            "the state has summed {summed} batches, but an update takes {}",
            self.options.accumulate
        );
        let mut given: BTreeMap<&Name, &Tensor> = state.tensors.iter().map(|(name, tensor)| (name, tensor)).collect();
        let take =
            |(name, variable): (Name, &Variable)| {
                variable.keep(given.remove(&name).ok_or_else(|| {
                    error!("the state lacks {name:?}, so it is of other weights or another optimizer")
                })?)
            };
        let mut tensors = self.layout(summed > 0).into_iter().map(take).collect::<Result<Vec<_>>>()?.into_iter();
        if let Some(name) = given.keys().next() {
            return Err(error!("the state has {name:?} too, so it is of other weights or another optimizer"));
        }
        let Snapshot { weights, statistics, slots, .. } = &self.current;
        let [weights, statistics, slots] =
            [weights, statistics, slots].map(|like| tensors.by_ref().take(like.len()).collect());
        (self.current, self.previous) = (Snapshot { weights, statistics, slots, updates, partial: Vec::new() }, None);
        (self.sums, self.summed, self.batches, self.options.seed) = (tensors.collect(), summed as usize, batches, seed);
        Ok(())
    }
}
