//! Opaque predicates: a user's functions, whose answers to a file's challenges are part of its secret.

use std::sync::atomic::{AtomicUsize, Ordering};

use porcini_formats::sealed::{Header, Purpose};
use porcini_tensor::{Context, Result, ensure, error};
use zeroize::Zeroizing;

use crate::registry::{Predicate, Registry};

const MIN_CHALLENGES: u32 = 512;
const MAX_CHALLENGES: u32 = 1 << 14;
const MAX_PREDICATES: usize = 64;
/// The entropy that answers must have to be the only secret.
const MIN_BITS: f64 = 128.0;
/// A challenge's numbers lie within this of zero.
const REACH: f32 = 128.0;

/// Enough that each branch has one of its own.
pub(super) fn challenges_for(branches: usize) -> u32 {
    branches.clamp(MIN_CHALLENGES as usize, MAX_CHALLENGES as usize) as u32
}

pub(super) struct Answers {
    challenges: Vec<[f32; 2]>,
    asked: Vec<Asked>,
    /// Those of each predicate in turn.
    pub(super) all: Zeroizing<Vec<bool>>,
    runs: AtomicUsize,
}

struct Asked {
    name: String,
    function: Predicate,
    /// The challenges that it denied, and those that it affirmed.
    by_answer: [Zeroizing<Vec<u32>>; 2],
}

impl Answers {
    pub(super) fn ask(registry: &Registry, header: &Header) -> Result<Self> {
        let is_within = header.challenges <= MAX_CHALLENGES && header.predicates.len() <= MAX_PREDICATES;
        ensure!(is_within, Limit: "a file can have {MAX_PREDICATES} predicates, with {MAX_CHALLENGES} challenges each");
        let missing = Vec::from_iter(header.predicates.iter().filter(|name| registry.predicate(name).is_none()));
        ensure!(missing.is_empty(), "the predicates {missing:?} are not registered");

        let mut noise = vec![[0i32; 2]; if header.predicates.is_empty() { 0 } else { header.challenges as usize }];
        header.public().stream(Purpose::Challenges, 0)(bytemuck::cast_slice_mut(&mut noise));
        // Twenty-four bits are exact in every language's floats.
        let challenges =
            Vec::from_iter(noise.iter().map(|pair| pair.map(|bits| (bits >> 8) as f32 * (REACH / 8_388_608.0))));
        let (mut all, mut asked) =
            (Zeroizing::new(Vec::with_capacity(challenges.len() * header.predicates.len())), Vec::new());
        for name in &header.predicates {
            let function = registry.predicate(name).expect("none is missing").clone();
            let mut by_answer = [(); 2].map(|()| Zeroizing::new(Vec::with_capacity(challenges.len())));
            for (index, &[a, b]) in (0..).zip(&challenges) {
                let answer = function(a, b).at(|| format!("the predicate {name:?}"))?;
                all.push(answer);
                by_answer[usize::from(answer)].push(index);
            }
            asked.push(Asked { name: name.clone(), function, by_answer });
        }
        Ok(Self { challenges, asked, all, runs: AtomicUsize::new(0) })
    }

    /// Refuses functions that would lock their owner out, or would keep nobody else out.
    pub(super) fn check_fitness(&self, has_lock: bool) -> Result<()> {
        for Asked { name, function, by_answer } in &self.asked {
            for (expected, &index) in [false, true]
                .into_iter()
                .flat_map(|side| by_answer[usize::from(side)].iter().map(move |index| (side, index)))
            {
                let [a, b] = self.challenges[index as usize];
                ensure!(function(a, b)? == expected, "the predicate {name:?} gave two answers for the same numbers");
            }
        }
        // Functions can echo one another, so only the best one counts.
        let total = self.challenges.len() as f64;
        let bits_of = |count: usize| if count == 0 { 0.0 } else { count as f64 * (total / count as f64).log2() };
        let bits = self
            .asked
            .iter()
            .map(|asked| asked.by_answer.iter().map(|side| bits_of(side.len())).sum())
            .fold(0.0, f64::max);
        ensure!(
            has_lock || bits >= MIN_BITS,
            "the predicates nearly always give the same answer for numbers within ±{REACH}, which is too little secret; use them together with a key"
        );
        Ok(())
    }

    /// What the predicates say to one branch's challenge.
    pub(super) fn to_branch(&self, branch: usize) -> bool {
        let of_each = self.all.chunks(self.challenges.len().max(1));
        of_each.fold(false, |parity, answers| parity ^ answers[branch % answers.len()])
    }

    /// Puts to each predicate one challenge that it denied and one that it affirmed, and others the next time. So one
    /// that has turned constant, or contrary, is found out at once.
    pub(super) fn ask_again(&self) -> Result<()> {
        if self.asked.is_empty() {
            return Ok(());
        }
        let run = self.runs.fetch_add(1, Ordering::Relaxed);
        for Asked { name, function, by_answer } in &self.asked {
            for (expected, side) in [false, true].into_iter().zip(by_answer).filter(|(_, side)| !side.is_empty()) {
                let [a, b] = self.challenges[side[run % side.len()] as usize];
                if function(a, b).at(|| format!("the predicate {name:?}"))? != expected {
                    return Err(error!("the predicate {name:?} has changed its answer, so the model may not run"));
                }
            }
        }
        Ok(())
    }
}
