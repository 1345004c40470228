//! Measures how far a quantised graph's outputs are from the float model's.

use std::time::{Duration, Instant};

use porcini_ir::Graph;
use porcini_ops::{Tensors, infer_graph};
use porcini_runtime::Executable;
use porcini_tensor::{Result, Tensor};

use super::LayerPrecision;
use super::quantiser::Quantiser;
use super::samples::{Samples, with_sample};
use crate::{Generator, Model};

/// Layers are compared on at most this many samples, whose inputs and outputs are kept.
const MAX_KEPT: usize = 8;

/// The float model, and what to run it on.
pub(super) struct Bench<'a> {
    pub(super) model: &'a Model,
    pub(super) samples: Option<&'a dyn Samples>,
    /// Some inputs with the float model's outputs. With no samples there is one that is generated, if the model takes it.
    kept: Vec<(Vec<Tensor>, Tensors)>,
}

impl<'a> Bench<'a> {
    fn new(model: &'a Model, samples: Option<&'a dyn Samples>) -> Result<Self> {
        let keep = |inputs: &[&Tensor]| -> Result<_> {
            Ok((inputs.iter().map(|&input| input.clone()).collect(), model.compiled.executable.run(inputs)?))
        };
        let kept = match samples {
            Some(samples) => {
                let (all, count) = (samples.count(), samples.count().min(MAX_KEPT));
                (0..count).map(|at| with_sample(model, samples, at * all / count, keep)).collect::<Result<_>>()?
            }
            None => {
                let mut generator = Generator::default();
                let inputs = model.inputs().iter().map(|input| generator.input(input)).collect::<Result<Vec<_>>>();
                inputs.and_then(|inputs| keep(&Vec::from_iter(&inputs))).into_iter().collect()
            }
        };
        Ok(Self { model, samples, kept })
    }

    pub(super) fn can_run(&self) -> bool {
        !self.kept.is_empty()
    }

    /// The error of the worst output, over all the samples.
    pub(super) fn error(&self, executable: &Executable) -> Result<f64> {
        let Some(samples) = self.samples.filter(|samples| samples.count() > self.kept.len()) else {
            return self.rough_error(executable);
        };
        let mut distances = Distances::default();
        for index in 0..samples.count() {
            with_sample(self.model, samples, index, |inputs| {
                distances.add(&executable.run(inputs)?, &self.model.compiled.executable.run(inputs)?)
            })?;
        }
        Ok(distances.worst())
    }

    /// The same, over the few that are kept.
    pub(super) fn rough_error(&self, executable: &Executable) -> Result<f64> {
        let mut distances = Distances::default();
        for (inputs, expected) in &self.kept {
            distances.add(&executable.run(&Vec::from_iter(inputs))?, expected)?;
        }
        Ok(distances.worst())
    }

    /// The median time of a run on the first sample.
    pub(super) fn time(&self, model: &Model) -> Result<Duration> {
        const RUNS: std::ops::Range<usize> = 3..200;
        const ENOUGH: Duration = Duration::from_millis(200);
        let (inputs, start, mut times) = (Vec::from_iter(&self.kept[0].0), Instant::now(), Vec::new());
        while times.len() < RUNS.start || (times.len() < RUNS.end && start.elapsed() < ENOUGH) {
            let start = Instant::now();
            model.compiled.executable.run(&inputs)?;
            times.push(start.elapsed());
        }
        times.sort_unstable();
        Ok(times[times.len() / 2])
    }
}

/// Tries plans out.
pub(super) struct Trials<'a, 'q> {
    pub(super) bench: Bench<'a>,
    pub(super) quantiser: &'q Quantiser,
    graph: &'q Graph,
}

impl<'a, 'q> Trials<'a, 'q> {
    pub(super) fn new(
        model: &'a Model,
        graph: &'q Graph,
        quantiser: &'q Quantiser,
        samples: Option<&'a dyn Samples>,
    ) -> Result<Self> {
        Ok(Self { bench: Bench::new(model, samples)?, quantiser, graph })
    }

    pub(super) fn compile(&self, plan: &[LayerPrecision]) -> Result<Executable> {
        let (mut graph, compiler) = (self.graph.clone(), &self.bench.model.compiler);
        self.quantiser.rewrite(&mut graph, compiler.ops(), plan)?;
        infer_graph(&mut graph, compiler.ops())?;
        compiler.executable(graph)
    }

    /// The model's error when one layer has this precision and the others are floats.
    pub(super) fn alone(&self, number: usize, precision: LayerPrecision) -> Result<f64> {
        let mut plan = vec![LayerPrecision::Float; self.quantiser.layers.len()];
        plan[number] = precision;
        self.bench.rough_error(&self.compile(&plan)?)
    }
}

/// For each output, a running measure of its distance from what was expected.
#[derive(Default)]
struct Distances(Vec<Distance>);

#[derive(Clone, Default)]
struct Distance {
    misses: f64,
    squares: f64,
    /// Of what is not floats, such as labels, the share that differs is counted.
    differing: usize,
    compared: usize,
}

impl Distances {
    fn add(&mut self, actual: &[Tensor], expected: &[Tensor]) -> Result<()> {
        self.0.resize(expected.len(), Distance::default());
        self.0.iter_mut().zip(actual.iter().zip(expected)).try_for_each(|(own, (a, b))| own.add(a, b))
    }

    fn worst(&self) -> f64 {
        let error = |own: &Distance| {
            let relative = if own.misses == 0.0 { 0.0 } else { (own.misses / own.squares).sqrt() };
            let share = own.differing as f64 / own.compared.max(1) as f64;
            if relative.is_nan() { f64::INFINITY } else { relative.max(share) }
        };
        self.0.iter().map(error).fold(0.0, f64::max)
    }
}

impl Distance {
    fn add(&mut self, actual: &Tensor, expected: &Tensor) -> Result<()> {
        let (dtype, has_same_shape) = (expected.dtype(), actual.shape() == expected.shape());
        if has_same_shape && dtype.is_container() {
            return actual.items()?.into_iter().zip(expected.items()?).try_for_each(|(a, b)| self.add(a, b));
        }
        if !has_same_shape || !dtype.is_plain() {
            self.compared += expected.len().max(1);
            self.differing += expected.len().max(1) * usize::from(actual != expected);
            return Ok(());
        }
        let pairs = actual.numbers::<f64>()?.into_iter().zip(expected.numbers::<f64>()?);
        self.compared += expected.len();
        if !dtype.is_float() {
            self.differing += pairs.filter(|(a, b)| a != b).count();
            return Ok(());
        }
        // A NaN or an infinity that both have is no error.
        for (a, b) in pairs.filter(|(a, b)| b.is_finite() || (a != b && !(a.is_nan() && b.is_nan()))) {
            (self.misses, self.squares) = (self.misses + (a - b).powi(2), self.squares + b * b);
        }
        Ok(())
    }
}
