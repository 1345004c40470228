//! The work of `porcini.quantize`.

use std::path::PathBuf;

use porcini::quantize::{Quantisation, Report, Sample, Samples};
use porcini_cli::{CalibrationData, quantisation_summary};
use pyo3::prelude::*;
use pyo3::types::{PyMapping, PySequence};

use crate::array;
use crate::error::{exception, guarded, raised, reading, wrong_type};
use crate::model::Model;

/// The arguments of `porcini.quantize`, which has checked their types.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    mode: String,
    bits: u8,
    block_size: Option<usize>,
    per_channel: bool,
    method: String,
    bias_correction: bool,
    skip: Vec<String>,
    max_error: Option<f64>,
    mean: Vec<f32>,
    std: Vec<f32>,
    image_size: Option<[u32; 2]>,
}

/// A sequence of dicts, each the inputs of one run.
struct Runs {
    sequence: Py<PySequence>,
    count: usize,
}

impl Samples for Runs {
    fn count(&self) -> usize {
        self.count
    }

    fn sample(&self, index: usize) -> porcini::Result<Sample> {
        let read = |py: Python<'_>| {
            py.check_signals()?;
            array::to_named_tensors(&self.sequence.bind(py).get_item(index)?)
        };
        Python::attach(read).map_err(raised)
    }
}

/// Each layer's name, precision, count of weights, rounding error, and the model's error from it alone.
type Layers = Vec<(String, String, usize, f64, Option<f64>)>;

/// The fields of `porcini.QuantizationReport`.
type Fields = ((usize, usize), Option<(f64, f64)>, Option<f64>, usize, Layers, String);

#[pyfunction]
pub fn quantize(
    py: Python<'_>,
    model: &Model,
    calibration: Option<&Bound<'_, PyAny>>,
    settings: Settings,
) -> PyResult<(Model, Fields)> {
    guarded(|| {
        let Settings { bits, block_size, per_channel, bias_correction, skip, max_error, .. } = settings;
        let (model, images) = (&model.model, (settings.mean, settings.std, settings.image_size));
        let settings = Quantisation {
            mode: settings.mode.parse().map_err(exception)?,
            calibration: settings.method.parse().map_err(exception)?,
            bits,
            block_size,
            per_channel,
            bias_correction,
            skip,
            max_error,
            ..Quantisation::default()
        };
        let samples = calibration.map(|data| -> PyResult<Box<dyn Samples + Sync>> {
            if let Ok(path) = data.extract::<PathBuf>() {
                return Ok(Box::new(
                    CalibrationData::from_path(&path, model.inputs(), images).map_err(reading(&path))?,
                ));
            }
            if data.cast::<PyMapping>().is_ok() {
                let arrays = array::to_named_tensors(data)?;
                return Ok(Box::new(CalibrationData::from_arrays(&arrays, model.inputs()).map_err(exception)?));
            }
            let sequence = data.cast::<PySequence>().map_err(|_| wrong_type("calibration must be a sequence", data))?;
            Ok(Box::new(Runs { count: sequence.len()?, sequence: sequence.clone().unbind() }))
        });
        let samples = samples.transpose()?;
        let outcome = py.detach(|| model.quantize(&settings, samples.as_deref().map(|samples| samples as _)));
        let (quantised, report) = outcome.map_err(exception)?;
        Ok((Model::new(py, quantised), fields(&report)))
    })
}

fn fields(report: &Report) -> Fields {
    let seconds = report.time.map(|time| (time.before.as_secs_f64(), time.after.as_secs_f64()));
    let layers = report.layers.iter();
    let layers =
        layers.map(|it| (it.name.to_string(), it.precision.to_string(), it.weights, it.rounding_error, it.error));
    let bytes = (report.weight_bytes.before, report.weight_bytes.after);
    (bytes, seconds, report.error, report.samples, layers.collect(), quantisation_summary(report, None))
}
