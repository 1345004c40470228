//! What quantising cost and saved.

use std::collections::HashSet;
use std::time::Duration;

use porcini_ir::{Graph, Name};
use porcini_tensor::{Fingerprint, Result};

use super::LayerPrecision;
use super::measure::{Bench, Trials};
use crate::Model;

/// Trying one layer alone compiles the whole model, so only as many are tried as make this many weights in all.
const MAX_TRIED_WEIGHTS: usize = 1 << 28;
const TRIED_LAYERS: (usize, usize) = (3, 64);

/// The size, the speed and the error of a quantised model, beside the float one's.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// The bytes of all its constants, as a file holds them.
    pub weight_bytes: Change<usize>,
    /// The median time of a run on the first sample.
    pub time: Option<Change<Duration>>,
    /// The relative L2 error of the worst output. For an output that is not floats, it is the share that changed.
    pub error: Option<f64>,
    /// How many samples that was measured on. With none it was one generated input, or nothing if that would not run.
    pub samples: usize,
    /// Every layer, those that hurt most first.
    pub layers: Vec<LayerReport>,
}

/// A figure of the float model, and of the quantised one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change<T> {
    /// The float model's.
    pub before: T,
    /// The quantised model's.
    pub after: T,
}

/// What became of one layer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LayerReport {
    /// Its name in the source file.
    pub name: Name,
    /// How it is stored and computed.
    pub precision: LayerPrecision,
    /// How many weights it has.
    pub weights: usize,
    /// The relative L2 error of rounding its weights and, for a static layer, its input.
    pub rounding_error: f64,
    /// The model's error if this layer alone is quantised. In a large model only the worst rounded are tried.
    pub error: Option<f64>,
}

impl Report {
    pub(super) fn new(bench: &Bench, quantised: &Model, layers: Vec<LayerReport>) -> Result<Self> {
        let bytes = |model: &Model| weight_bytes(model.graph(), &mut HashSet::new());
        let time = || Result::<_>::Ok(Change { before: bench.time(bench.model)?, after: bench.time(quantised)? });
        Ok(Self {
            weight_bytes: Change { before: bytes(bench.model), after: bytes(quantised) },
            error: bench.can_run().then(|| bench.error(&quantised.compiled.executable)).transpose()?,
            time: bench.can_run().then(time).transpose()?,
            samples: bench.samples.map_or(0, |samples| samples.count()),
            layers,
        })
    }
}

pub(super) fn layers(trials: &Trials, plan: &[LayerPrecision]) -> Result<Vec<LayerReport>> {
    let (quantiser, mut reports) = (trials.quantiser, Vec::new());
    for (number, (layer, &precision)) in quantiser.layers.iter().zip(plan).enumerate() {
        let rounding_error = match precision {
            LayerPrecision::Float => 0.0,
            LayerPrecision::Static => {
                quantiser.round(number, precision, None)?.error.hypot(quantiser.statistics.ranges[&layer.x].error)
            }
            _ => quantiser.round(number, precision, None)?.error,
        };
        let (name, weights) = (layer.name.clone(), layer.weight.len());
        reports.push((number, LayerReport { name, precision, weights, rounding_error, error: None }));
    }
    reports.sort_by(|(_, a), (_, b)| b.rounding_error.total_cmp(&a.rounding_error));

    let total: usize = reports.iter().map(|(_, report)| report.weights).sum();
    let count = (MAX_TRIED_WEIGHTS / total).clamp(TRIED_LAYERS.0, TRIED_LAYERS.1);
    let quantised = reports.iter_mut().filter(|(_, report)| report.precision != LayerPrecision::Float);
    for (number, report) in quantised.take(if trials.bench.can_run() { count } else { 0 }) {
        report.error = Some(trials.alone(*number, report.precision)?);
    }
    reports.sort_by(|(_, a), (_, b)| b.error.unwrap_or(-1.0).total_cmp(&a.error.unwrap_or(-1.0)));
    Ok(reports.into_iter().map(|(_, report)| report).collect())
}

/// Equal tensors count once, as they are stored once.
fn weight_bytes(graph: &Graph, seen: &mut HashSet<Fingerprint>) -> usize {
    let literals = graph.values().filter(|&value| graph.is_literal(value)).filter_map(|value| graph.constant(value));
    let distinct = literals.filter(|tensor| tensor.dtype().is_plain() && seen.insert(tensor.fingerprint()));
    let own: usize = distinct.map(|tensor| porcini_formats::bits::packed_len(tensor.dtype(), tensor.len())).sum();
    own + graph.nodes().flat_map(|(_, node)| &node.regions).map(|region| weight_bytes(region, seen)).sum::<usize>()
}
