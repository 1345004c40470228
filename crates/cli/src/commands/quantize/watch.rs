//! The quantiser's progress, on a terminal.

use std::sync::Arc;

use indicatif::ProgressBar;
use porcini::quantize::{Quantisation, Report, Sample, Samples};
use porcini::{Model, PassObserver, Result};

use crate::bars;
use crate::data::CalibrationData;

/// [`Model::quantize`], with a spinner. How often that goes through the samples is not known beforehand.
pub fn quantize(model: &Model, mut settings: Quantisation, data: Option<&CalibrationData>) -> Result<(Model, Report)> {
    let spinner = bars::spinner("Quantising");
    settings.observer = settings.observer.map(|observer| -> PassObserver {
        let spinner = spinner.clone();
        Arc::new(move |pass| spinner.suspend(|| observer(pass)))
    });
    let samples = data.map(|data| Watched { data, spinner: &spinner });
    let outcome = model.quantize(&settings, samples.as_ref().map(|samples| samples as _));
    spinner.finish_and_clear();
    outcome
}

struct Watched<'a> {
    data: &'a CalibrationData,
    spinner: &'a ProgressBar,
}

impl Samples for Watched<'_> {
    fn count(&self) -> usize {
        self.data.count()
    }

    fn sample(&self, index: usize) -> Result<Sample> {
        self.spinner.set_message(format!("sample {} of {}", index + 1, self.count()));
        self.data.sample(index)
    }

    fn place(&self, index: usize) -> String {
        self.data.place(index)
    }
}
