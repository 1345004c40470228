//! Quantising a trained model. `docs/quantisation.md` describes the modes.
//!
//! ```
//! use porcini::quantize::{Mode, Quantisation};
//! use porcini::{Model, Options, Tensor};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
//! let model = Model::load("examples/digits/model.onnx", &Options::default())?;
//! let samples = vec![vec![("image".into(), Tensor::new(&[1, 1, 8, 8], &[0.5f32; 64])?)]];
//! let settings = Quantisation { mode: Mode::Static, ..Quantisation::default() };
//! let (quantised, report) = model.quantize(&settings, Some(&samples))?;
//! assert!(report.weight_bytes.after * 3 < report.weight_bytes.before);
//! assert_eq!(quantised.inputs(), model.inputs());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod activations;
mod budget;
mod calibrate;
mod grid;
mod histogram;
mod layers;
mod measure;
mod quantiser;
mod report;
mod rewrite;
mod samples;
mod settings;
mod statistics;

use std::sync::Mutex;

use porcini_formats::Imported;
use porcini_ir::Graph;
use porcini_ops::builtin::{ConvInteger, DequantizeLinear, MatMulInteger};
use porcini_ops::{Op, OpRegistry};
use porcini_tensor::{PackedWeights, Result, ensure};
use porcini_transform::{PassDef, PassRegistry, Position};

use self::measure::Trials;
use self::quantiser::Quantiser;
pub use self::report::{Change, LayerReport, Report};
pub use self::samples::{Sample, Samples};
pub use self::settings::{Calibration, LayerPrecision, Mode, Quantisation};
use crate::Model;
use crate::compile::Compiler;
use crate::naming::name_parameters_apart;

impl Model {
    /// A quantised copy, and what that cost and saved. It is [protected](Self::is_protected) if this model is.
    ///
    /// The work is a pass that follows all the others, those scheduled at the end included. Static quantisation and
    /// an error budget need `samples`. The other modes round better with them, and report a truer error.
    pub fn quantize(&self, settings: &Quantisation, samples: Option<&dyn Samples>) -> Result<(Self, Report)> {
        settings.check(samples.is_some())?;
        let (mut saved, compiler) = (self.saved()?, &self.compiler);
        let mut quantiser = Quantiser::new(&mut saved.graph, self.source_graph(), compiler.ops(), settings)?;
        ensure!(
            !quantiser.layers.is_empty(),
            Unsupported: "there is nothing to quantise: no dense layer, convolution or embedding has float weights"
        );
        if let Some(samples) = samples {
            quantiser.statistics = calibrate::observe(self, &saved.graph, &quantiser, samples)?;
        }

        let trials = Trials::new(self, &saved.graph, &quantiser, samples)?;
        let mut plan = quantiser.first_plan();
        if let Some(max_error) = settings.max_error {
            plan = budget::fit(&trials, plan, max_error)?;
        }
        let (layers, bench) = (report::layers(&trials, &plan)?, trials.bench);

        let mut graph = apply(compiler, &saved.graph, quantiser, plan)?;
        name_parameters_apart(&mut graph);
        let compiler = Compiler { shapes: Vec::new(), ..compiler.clone() };
        // Like a saved model's graph, it has been through the pipeline.
        let quantised = Self::new(Imported { graph, ..saved }, compiler, None, Some(PackedWeights::default()), None)?;
        let report = Report::new(&bench, &quantised, layers)?;
        Ok((quantised, report))
    }
}

/// Runs a plan as a pass, so that it is checked and observed as any other is.
fn apply(compiler: &Compiler, graph: &Graph, quantiser: Quantiser, plan: Vec<LayerPrecision>) -> Result<Graph> {
    let (name, observer) = (format!("quantize-{}", quantiser.settings.mode), quantiser.settings.observer.clone());
    let work = Mutex::new(Some((quantiser, plan)));
    let pass = move |graph: &mut Graph, ops: &OpRegistry| {
        // The plan covers the regions, which the pipeline offers afterwards.
        let Some((quantiser, plan)) = work.lock().ok().and_then(|mut work| work.take()) else { return Ok(false) };
        quantiser.rewrite(graph, ops, &plan)
    };
    let mut passes = PassRegistry::default();
    passes.register(PassDef::new(&name, "Quantises the layers as planned.", pass))?;
    passes.schedule(Position::End, &[&name])?;
    compiler.optimise(graph, &passes, observer.as_ref())
}

/// The passes that need no samples, and so can be scheduled by name.
pub(crate) fn passes() -> Vec<PassDef> {
    let pass = |mode, bits| {
        move |graph: &mut Graph, ops: &OpRegistry| {
            let (settings, source) = (Quantisation { mode, bits, ..Quantisation::default() }, graph.clone());
            let quantiser = Quantiser::new(graph, &source, ops, &settings)?;
            quantiser.rewrite(graph, ops, &quantiser.first_plan())
        }
    };
    vec![
        PassDef::new("quantize-weights", "Stores weights in 8 bits.", pass(Mode::Weights, 8)),
        PassDef::new("quantize-weights-4", "Stores weights in 4 bits.", pass(Mode::Weights, 4)),
        PassDef::new(
            "quantize-dynamic",
            "Multiplies in 8 bits, with activations scaled as the model runs.",
            pass(Mode::Dynamic, 8),
        ),
    ]
}

/// Whether any of a graph's weights are stored as integers.
pub(crate) fn is_quantised(graph: &Graph) -> bool {
    graph.nodes().any(|(_, node)| {
        let is_literal = |index| node.input(index).is_some_and(|operand| graph.is_literal(operand));
        match &*node.op {
            DequantizeLinear::NAME => is_literal(0),
            MatMulInteger::NAME | ConvInteger::NAME => is_literal(1),
            _ => node.regions.iter().any(is_quantised),
        }
    })
}
