//! The quantiser's report, for a person and as JSON.

use std::io::Write;
use std::path::Path;

use porcini::quantize::{Change, LayerPrecision, Report};
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::text::{Table, byte_size, duration, joined};

const LISTED_LAYERS: usize = 5;

/// A quantiser's report as text. `files` has the sizes of the float model's file and of the new one.
pub fn summary(report: &Report, files: Option<(usize, usize)>) -> String {
    let mut figures = Table::new(2);
    let sizes = [("File", files), ("Weights", Some((report.weight_bytes.before, report.weight_bytes.after)))];
    for (label, (before, after)) in sizes.into_iter().filter_map(|(label, sizes)| Some((label, sizes?))) {
        let ratio = before as f64 / after as f64;
        let ratio = if ratio >= 1.0 { format!("{ratio:.2}× smaller") } else { "larger".into() };
        figures.row([format!("{label} size"), format!("{} -> {} ({ratio})", byte_size(before), byte_size(after))]);
    }
    let speed = report.time.map(|Change { before, after }| {
        let (before, after) = (before.as_secs_f64(), after.as_secs_f64());
        format!("{} -> {} a run ({:.2}× as fast)", duration(before), duration(after), before / after)
    });
    let error = report.error.map(|error| match report.samples {
        0 => format!("{error:.2e} relative L2, on a generated input; calibration data gives a truer figure"),
        1 => format!("{error:.2e} relative L2, on the one sample"),
        count => format!("{error:.2e} relative L2, on the {count} samples"),
    });
    for (label, figure) in [("Speed", speed), ("Error", error)] {
        figures.row([label, figure.as_deref().unwrap_or("not measured: the model needs real inputs")]);
    }
    let mut counts = Vec::<(LayerPrecision, usize)>::new();
    for layer in &report.layers {
        match counts.iter_mut().find(|(precision, _)| *precision == layer.precision) {
            Some((_, count)) => *count += 1,
            None => counts.push((layer.precision, 1)),
        }
    }
    figures.row(["Layers".into(), joined(counts.iter().map(|(precision, count)| format!("{precision}: {count}")))]);

    let mut worst = Table::new(2);
    worst.row(["Layers that hurt most", "Precision", "Weights", "Rounding error", "Model's error from it alone"]);
    for layer in report.layers.iter().filter(|layer| layer.precision != LayerPrecision::Float).take(LISTED_LAYERS) {
        let (rounding, alone) = (layer.rounding_error, layer.error.map_or("-".into(), |error| format!("{error:.2e}")));
        let (name, precision) = (layer.name.to_string(), layer.precision.to_string());
        worst.row([name, precision, layer.weights.to_string(), format!("{rounding:.2e}"), alone]);
    }
    let mut text = Vec::new();
    let written = figures.write(&mut text).and_then(|()| writeln!(text)).and_then(|()| worst.write(&mut text));
    written.expect("memory takes any text");
    String::from_utf8_lossy(&text).into_owned()
}

pub(super) fn to_json(report: &Report, files: Option<(usize, usize)>) -> Value {
    let layers = report.layers.iter().map(|layer| {
        json!({
            "name": *layer.name,
            "precision": layer.precision.to_string(),
            "weights": layer.weights,
            "rounding_error": layer.rounding_error,
            "error": layer.error,
        })
    });
    json!({
        "file_bytes": files,
        "weight_bytes": [report.weight_bytes.before, report.weight_bytes.after],
        "seconds": report.time.map(|time| [time.before.as_secs_f64(), time.after.as_secs_f64()]),
        "error": report.error,
        "samples": report.samples,
        "layers": Vec::from_iter(layers),
    })
}

pub(super) fn write_json(path: &Path, report: &Report, files: Option<(usize, usize)>) -> Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(|error| Failure::in_file(path, error))?;
    Ok(porcini::write_file(path, format!("{:#}\n", to_json(report, files)).as_bytes())?)
}
