//! Runs the float model on samples, and keeps what the quantiser needs to know of its activations.

use std::collections::BTreeMap;

use porcini_ir::{Graph, ValueId};
use porcini_tensor::{Result, Tensor, ensure};

use super::histogram::Histogram;
use super::layers::Kind;
use super::quantiser::Quantiser;
use super::samples::{Samples, with_sample};
use super::statistics::{Moments, Range, Statistics};
use crate::Model;

/// One value of the graph, and what is gathered about it.
#[derive(Default)]
struct Probe {
    histogram: Option<Histogram>,
    /// The layers that read it, by number.
    readers: Vec<(usize, Moments)>,
}

pub(super) fn observe(
    model: &Model,
    graph: &Graph,
    quantiser: &Quantiser,
    samples: &dyn Samples,
) -> Result<Statistics> {
    ensure!(samples.count() > 0, Input: "the calibration data is empty");
    let mut probes = BTreeMap::<ValueId, Probe>::new();
    for (number, layer) in quantiser.layers.iter().enumerate() {
        if layer.path.is_empty() && !layer.is_skipped && !matches!(layer.kind, Kind::Embedding) {
            probes.entry(layer.x).or_default().readers.push((number, Moments::default()));
        }
    }
    // A plan that gives layers more precision quantises no other values than this one.
    for point in quantiser.placement(graph, model.compiler.ops(), &quantiser.first_plan()).points {
        probes.entry(point.value).or_default().histogram = Some(Histogram::default());
    }
    let mut probed = graph.clone();
    probed.take_outputs();
    probes.keys().for_each(|&value| probed.add_output("", value));
    model.compiler.ops().unseal(&mut probed);
    let executable = model.compiler.executable(probed)?;

    let note = |value: ValueId, probe: &mut Probe, tensor: &Tensor| {
        let values = tensor.values::<f32>()?;
        let maker = || graph.producer(value).map_or_else(|| "a constant".to_owned(), |id| graph[id].to_string());
        ensure!(values.iter().all(|x| x.is_finite()), Input: "on this sample the result of {} is not finite", maker());
        probe.histogram.iter_mut().for_each(|histogram| histogram.add(&values));
        for (number, moments) in probe.readers.iter_mut().filter(|_| !values.is_empty()) {
            let axis = quantiser.layers[*number].input_axis(tensor.rank());
            axis.into_iter().for_each(|axis| moments.add(&values, tensor.shape(), axis));
        }
        Ok(())
    };
    for index in 0..samples.count() {
        with_sample(model, samples, index, |inputs| {
            let results = executable.run(inputs)?;
            probes.iter_mut().zip(&results).try_for_each(|((&value, probe), tensor)| note(value, probe, tensor))
        })?;
    }

    let mut statistics = Statistics::default();
    for (value, Probe { histogram, readers }) in probes {
        statistics.moments.extend(readers.into_iter().filter(|(_, moments)| !moments.is_empty()));
        if let Some(histogram) = histogram {
            let ends = histogram.range(quantiser.settings.calibration);
            statistics.ranges.insert(value, Range { ends, error: histogram.error(ends) });
        }
    }
    Ok(statistics)
}
