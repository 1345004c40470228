//! The trainer.

use std::collections::HashMap;
use std::sync::Arc;

use porcini_ir::Name;
use porcini_tensor::{DType, Error, ErrorKind, Result, Tensor, ensure, error};

use super::forward::Forms;
use super::network::{Network, Variable};
use super::program::{Job, Program};
use super::snapshot::{Snapshot, is_finite};
use super::{TrainOptions, rows};
use crate::trace::trace_non_finite;
use crate::{Model, NonFinite, Outputs, Profile, TensorInfo};

/// Each has packed the frozen weights for itself, so few are kept.
const MAX_PROGRAMS: usize = 6;

/// Trains a copy of a model's weights. The model itself never changes.
pub struct Trainer {
    pub(super) network: Network,
    pub(super) options: TrainOptions,
    programs: Vec<(Job, Arc<Program>)>,
    pub(super) current: Snapshot,
    /// The state before the last update. The next one is written over it.
    pub(super) previous: Option<Snapshot>,
    /// The gradients of the `summed` batches since the last update.
    pub(super) sums: Vec<Tensor>,
    pub(super) summed: usize,
    /// How many batches have been trained on, which with the seed decides the random numbers of the next.
    pub(super) batches: u64,
}

/// A batch as the graphs take it.
struct Batch<'a> {
    inputs: &'a [(&'a str, &'a Tensor)],
    /// The targets, and then the key.
    rest: Vec<Tensor>,
    forms: Forms,
}

impl Trainer {
    /// Chooses the weights. A step is compiled when it is first taken.
    pub fn new(model: &Model, options: TrainOptions) -> Result<Self> {
        options.check()?;
        let network = Network::new(model, &options)?;
        let (weights, statistics) = (network.initial(&network.weights)?, network.initial(&network.statistics)?);
        let slots = weights
            .iter()
            .flat_map(|weight| options.optimizer.slots().iter().map(|_| zeros_like(weight)))
            .collect::<Result<_>>()?;
        let (current, programs, sums) =
            (Snapshot { weights, statistics, slots, ..Snapshot::default() }, Vec::new(), Vec::new());
        Ok(Self { network, options, programs, current, previous: None, sums, summed: 0, batches: 0 })
    }

    /// What a batch holds.
    pub fn inputs(&self) -> &[TensorInfo] {
        &self.network.inputs
    }

    /// The output that the loss is of, with any new head.
    pub fn output(&self) -> TensorInfo {
        let objective = &self.network.objective;
        TensorInfo::new(self.network.graph.outputs()[objective.output].name.clone(), &objective.ty)
    }

    /// Its settings.
    pub fn options(&self) -> &TrainOptions {
        &self.options
    }

    /// How many updates there have been.
    pub fn steps(&self) -> u64 {
        self.current.updates
    }

    /// The learning rate of the next update.
    pub fn lr(&self) -> f64 {
        self.options.lr * self.options.schedule.factor(self.steps())
    }

    /// Sets the learning rate that the schedule multiplies.
    pub fn set_lr(&mut self, lr: f64) -> Result<()> {
        TrainOptions { lr, ..self.options.clone() }.check().map(|()| self.options.lr = lr)
    }

    /// Trains on one batch, and gives its mean loss from before the update.
    ///
    /// A loss that is not finite is an error of kind [`ErrorKind::NotFinite`], and leaves the last good weights.
    pub fn step(&mut self, inputs: &[(&str, &Tensor)], labels: Option<&Tensor>) -> Result<f64> {
        let batch = self.batch(inputs, labels)?;
        if self.options.accumulate > 1 {
            return self.accumulate(&batch);
        }
        let (program, rates) = (self.program(Job::Step(batch.forms.clone()))?, self.rates()?);
        let mut spare = self.take_spare(1 + self.current.statistics.len());
        let results = self.run(&program, &self.current, &batch, self.current.slots.iter().chain(&rates), &mut spare);
        let mut results = results.map_err(|error| self.recover(error, &batch, spare))?.into_iter();
        let loss = results.next().expect("the loss comes first").item()?;
        let statistics = results.by_ref().take(self.current.statistics.len()).collect();
        self.advance(&program, statistics, results.collect())?;
        self.batches += 1;
        Ok(loss)
    }

    /// The mean loss of a batch and the model's outputs, with nothing changed.
    pub fn evaluate(&mut self, inputs: &[(&str, &Tensor)], labels: Option<&Tensor>) -> Result<(f64, Outputs)> {
        let batch = self.batch(inputs, labels)?;
        let program = self.program(Job::Evaluate(batch.forms.clone()))?;
        let results = self.run(&program, &self.current, &batch, [], &mut [])?;
        let names = program.model.outputs().iter().map(|output| output.name.clone());
        Ok((results[0].item()?, Outputs(names.zip(results).skip(1).collect())))
    }

    /// The mean loss of a batch, and its gradient by each trained weight. No weight changes.
    pub fn gradients(&mut self, inputs: &[(&str, &Tensor)], labels: Option<&Tensor>) -> Result<(f64, Outputs)> {
        let batch = self.batch(inputs, labels)?;
        let (loss, gradients) = self.differentiate(Job::Gradients(batch.forms.clone()), &batch, &[])?;
        Ok((loss, Outputs(shown(&self.network.weights, &gradients).collect::<Result<_>>()?)))
    }

    /// Makes one update from a gradient for each trained weight.
    pub fn apply(&mut self, gradients: &[(&str, &Tensor)]) -> Result<()> {
        let mut given = by_name(&self.network.weights, gradients)?;
        let take = |weight: &Variable| {
            let gradient = given
                .remove(&*weight.name)
                .ok_or_else(|| error!(Input: "the gradient of {:?} is missing", weight.name))?;
            ensure!(is_finite(gradient), NotFinite: "the gradient of {:?} is not finite", weight.name);
            weight.keep(gradient)
        };
        let gradients = self.network.weights.iter().map(take).collect::<Result<Vec<_>>>()?;
        self.update(&gradients)
    }

    /// The trained weights, and any statistics that are updated. With LoRA these are the factors of the updates.
    pub fn parameters(&self) -> Result<Outputs> {
        let Snapshot { weights, statistics, .. } = &self.last_good()?;
        Ok(Outputs(
            shown(&self.network.weights, weights)
                .chain(shown(&self.network.statistics, statistics))
                .collect::<Result<_>>()?,
        ))
    }

    /// Replaces some of [`Trainer::parameters`]. After an error nothing has changed.
    pub fn set_parameters(&mut self, values: &[(&str, &Tensor)]) -> Result<()> {
        let variables = || self.network.weights.iter().chain(&self.network.statistics);
        let (given, mut next) = (by_name(variables(), values)?, self.current.clone());
        for (variable, kept) in variables().zip(next.weights.iter_mut().chain(&mut next.statistics)) {
            *kept = given.get(&*variable.name).map_or(Ok(kept.clone()), |value| variable.keep(value))?;
        }
        (self.current, self.previous) = (next, None);
        Ok(())
    }

    /// The model with the trained weights, and any low-rank updates merged into them.
    pub fn model(&self) -> Result<Model> {
        self.network.trained(self.parameters()?.into_iter())
    }

    /// Times each kernel of a step on this batch, with nothing changed.
    pub fn profile(&mut self, inputs: &[(&str, &Tensor)], labels: Option<&Tensor>, runs: usize) -> Result<Profile> {
        let batch = self.batch(inputs, labels)?;
        let (program, rates) = (self.program(Job::Step(batch.forms.clone()))?, self.rates()?);
        program.model.check_unprotected("a profile of its steps")?;
        let operands = self.operands(&program, &self.current, &batch, self.current.slots.iter().chain(&rates))?;
        program.model.compiled.executable.profile(&operands, runs)
    }

    /// A gradient may have overflowed in the last update, which no loss has shown yet.
    pub(super) fn last_good(&self) -> Result<Snapshot> {
        match self.previous.as_ref().filter(|_| !self.current.is_finite()) {
            Some(previous) => previous.completed(&self.current),
            None => Ok(self.current.clone()),
        }
    }

    fn batch<'a>(&self, inputs: &'a [(&'a str, &'a Tensor)], labels: Option<&Tensor>) -> Result<Batch<'a>> {
        self.network.compiler.consent()?;
        let mut rest = self.network.objective.targets(labels)?;
        let forms = rest.iter().map(|target| (target.dtype(), target.rank())).collect();
        let key = fastrand::Rng::with_seed(self.options.seed).u64(..).wrapping_add(self.batches);
        rest.push(Tensor::scalar(DType::I64, i128::from(key as i64))?);
        Ok(Batch { inputs, rest, forms })
    }

    fn program(&mut self, job: Job) -> Result<Arc<Program>> {
        if let Some((_, program)) = self.programs.iter().find(|(own, _)| *own == job) {
            return Ok(program.clone());
        }
        let program = Arc::new(job.compile(&self.network, &self.options)?);
        self.programs.truncate(MAX_PROGRAMS - 1);
        self.programs.insert(0, (job, program.clone()));
        Ok(program)
    }

    fn rates(&self) -> Result<Vec<Tensor>> {
        let rates = self.options.optimizer.rates(self.lr(), self.options.decay(), self.steps());
        rates.into_iter().map(|rate| Tensor::scalar(self.current.weights[0].dtype(), rate)).collect()
    }

    fn operands<'a>(
        &self,
        program: &'a Program,
        state: &'a Snapshot,
        batch: &'a Batch,
        more: impl IntoIterator<Item = &'a Tensor>,
    ) -> Result<Vec<&'a Tensor>> {
        let inputs = program.model.compiled.ordered(batch.inputs, self.network.inputs.len())?;
        Ok(inputs.into_iter().chain(&state.weights).chain(&state.statistics).chain(&batch.rest).chain(more).collect())
    }

    fn run<'a>(
        &self,
        program: &'a Program,
        state: &'a Snapshot,
        batch: &'a Batch,
        more: impl IntoIterator<Item = &'a Tensor>,
        spare: &mut [Option<Tensor>],
    ) -> Result<Vec<Tensor>> {
        Ok(program
            .model
            .compiled
            .executable
            .run_reusing(&self.operands(program, state, batch, more)?, spare)?
            .into_vec())
    }

    /// The memory of the previous weights and slots, for outputs that follow `skipped` others.
    fn take_spare(&mut self, skipped: usize) -> Vec<Option<Tensor>> {
        let taken =
            self.previous.iter_mut().flat_map(|previous| previous.weights.drain(..).chain(previous.slots.drain(..)));
        std::iter::repeat_n(None, skipped).chain(taken.map(Some)).collect()
    }

    /// `next` is what the program gave, from the weights on.
    fn advance(&mut self, program: &Program, statistics: Vec<Tensor>, mut next: Vec<Tensor>) -> Result<()> {
        let numbers = next.split_off(next.len() - program.tables.len());
        let (slots, updates) = (next.split_off(self.current.weights.len()), self.steps() + 1);
        let partial = Vec::from_iter(program.tables.iter().copied().zip(numbers));
        for (index, numbers) in &partial {
            std::mem::swap(&mut self.current.weights[*index], &mut next[*index]);
            rows::add(&mut next[*index], numbers, &mut self.current.weights[*index])?;
        }
        let next = Snapshot { weights: next, statistics, slots, updates, partial: Vec::new() };
        self.previous = Some(Snapshot { partial, ..std::mem::replace(&mut self.current, next) });
        Ok(())
    }

    fn update(&mut self, gradients: &[Tensor]) -> Result<()> {
        let (program, rates, mut spare) = (self.program(Job::Apply)?, self.rates()?, self.take_spare(0));
        self.previous = None;
        let operands = self.current.weights.iter().chain(gradients).chain(&self.current.slots).chain(&rates);
        // To stop here would lose the gradients that were summed.
        let executable = &program.model.compiled.executable;
        let results = crate::interruptible(None, || executable.run_reusing(&Vec::from_iter(operands), &mut spare))?;
        self.advance(&program, self.current.statistics.clone(), results.into_vec())
    }

    fn differentiate(&mut self, job: Job, batch: &Batch, sums: &[Tensor]) -> Result<(f64, Vec<Tensor>)> {
        let program = self.program(job)?;
        let results = self.run(&program, &self.current, batch, sums, &mut []);
        let mut results = results.map_err(|error| self.recover(error, batch, Vec::new()))?;
        let gradients = results.split_off(1 + self.current.statistics.len());
        self.current.statistics = results.split_off(1);
        self.batches += 1;
        Ok((results[0].item()?, gradients))
    }

    fn accumulate(&mut self, batch: &Batch) -> Result<f64> {
        let sums = if self.summed > 0 {
            self.sums.clone()
        } else {
            self.current.weights.iter().map(zeros_like).collect::<Result<_>>()?
        };
        let (loss, sums) = self.differentiate(Job::Accumulate(batch.forms.clone()), batch, &sums)?;
        (self.sums, self.summed) = (sums, (self.summed + 1) % self.options.accumulate);
        if self.summed == 0 {
            let sums = std::mem::take(&mut self.sums);
            self.update(&sums)?;
        }
        Ok(loss)
    }

    /// After a loss that is not finite, goes back one update if that update is what spoilt it.
    fn recover(&mut self, error: Error, batch: &Batch, spare: Vec<Option<Tensor>>) -> Error {
        let (count, mut unused) = (self.current.weights.len(), spare.into_iter().flatten());
        if let Some(previous) = self.previous.as_mut().filter(|previous| previous.weights.is_empty()) {
            (previous.weights, previous.slots) = (unused.by_ref().take(count).collect(), unused.collect());
        }
        let is_whole = |previous: &mut Snapshot| {
            previous.weights.len() == count && previous.slots.len() == self.current.slots.len()
        };
        self.previous = self.previous.take_if(is_whole);
        if error.kind() != ErrorKind::NotFinite {
            return error;
        }
        self.previous = self.previous.take().and_then(|previous| previous.completed(&self.current).ok());
        let program = self.program(Job::Evaluate(batch.forms.clone()));
        let loss_of = |state| self.run(&*program?, state, batch, [], &mut [])?[0].item::<f64>();
        let was_better = self
            .previous
            .as_ref()
            .is_some_and(|previous| !self.current.is_finite() || loss_of(previous).is_ok_and(f64::is_finite));
        if let Some(previous) = self.previous.take_if(|_| was_better) {
            (self.current, self.summed) = (previous, 0);
        }
        // An update is spoilt by its gradients, and a loss by the way forward.
        let job = if was_better { Job::Gradients } else { Job::Evaluate }(batch.forms.clone());
        let origin = self.trace(job, batch).ok().flatten().map(|origin| format!(" ({origin})")).unwrap_or_default();
        error!(NotFinite: "the loss is not finite{origin}; the weights are those after {} updates", self.steps())
    }

    fn trace(&mut self, job: Job, batch: &Batch) -> Result<Option<NonFinite>> {
        let program = self.program(job)?;
        let operands = self.operands(&program, &self.current, batch, [])?;
        trace_non_finite(&program.model.compiler, &program.model.compiled.optimised, &operands)
    }
}

fn zeros_like(tensor: &Tensor) -> Result<Tensor> {
    Tensor::zeros(tensor.dtype(), tensor.shape())
}

fn shown<'a>(variables: &'a [Variable], kept: &'a [Tensor]) -> impl Iterator<Item = Result<(Name, Tensor)>> + 'a {
    variables.iter().zip(kept).map(|(variable, kept)| Ok((variable.name.clone(), variable.show(kept)?)))
}

fn by_name<'a, 'v>(
    variables: impl IntoIterator<Item = &'v Variable>,
    given: &[(&'a str, &'a Tensor)],
) -> Result<HashMap<&'a str, &'a Tensor>> {
    let known: std::collections::HashSet<&str> = variables.into_iter().map(|variable| &*variable.name).collect();
    match given.iter().find(|(name, _)| !known.contains(name)) {
        Some((name, _)) => Err(error!(Input: "{name:?} is not among the weights that are trained")),
        None => Ok(given.iter().copied().collect()),
    }
}
