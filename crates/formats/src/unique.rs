//! Names that are each given out once.

use rustc_hash::FxHashMap;

/// The names so far, each with how often it has been asked for again.
#[derive(Default)]
pub(crate) struct UniqueNames(FxHashMap<String, usize>);

impl UniqueNames {
    /// `wanted`, with a number after it if it is taken. An empty one stands for `tensor`.
    pub(crate) fn claim(&mut self, wanted: &str) -> String {
        let stem = if wanted.is_empty() { "tensor" } else { wanted };
        let mut name = stem.to_owned();
        while self.0.contains_key(&name) {
            let repeats = self.0.entry(stem.to_owned()).or_default();
            *repeats += 1;
            name = format!("{stem}_{repeats}");
        }
        self.0.insert(name.clone(), 0);
        name
    }
}
