//! One libFuzzer program for all of Porcini's readers. `scripts/fuzz` builds it and runs it in a folder of its own.

#![no_main]

mod faults;
mod mutate;
mod seal;
mod targets;

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};

use crate::targets::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("PORCINI_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).expect("PORCINI_FUZZ names a target")
});

fuzz_target!(init: faults::watch(TARGET.name), |input: &[u8]| faults::survive(input, TARGET.read));

fuzz_mutator!(|data: &mut [u8], len: usize, max_len: usize, seed: u32| {
    let mut rng = fastrand::Rng::with_seed(seed.into());
    let mutated = if rng.u8(..4) > 0 { (TARGET.mutate)(&data[..len], &mut rng) } else { None };
    match mutated.filter(|mutated| mutated.len() <= max_len) {
        Some(mutated) => {
            data[..mutated.len()].copy_from_slice(&mutated);
            mutated.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, len, max_len),
    }
});
