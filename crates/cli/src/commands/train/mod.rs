//! `porcini train`

mod epochs;
mod files;
mod head;
mod interrupt;
mod options;
mod plot;
mod record;
mod session;
mod validate;

use std::convert::Infallible;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;

use porcini::train::Trainer;

use self::epochs::Epochs;
use self::files::FileArgs;
use self::options::TrainerArgs;
use self::record::Record;
use self::session::Session;
use crate::PythonLoader;
use crate::data::{Reader, Samples};
use crate::failure::{Failure, Result};
use crate::images::ImageArgs;
use crate::model_args::ModelArgs;

#[derive(clap::Args)]
pub struct Train {
    #[command(flatten)]
    pub(super) model: ModelArgs,

    /// A .npz file of inputs and labels, or a folder with a folder of PNG or JPEG images for each class
    #[arg(value_name = "DATA")]
    data: PathBuf,

    /// The array that holds the labels [default: the one with a name such as y or labels]
    #[arg(long, value_name = "NAME")]
    labels: Option<String>,

    /// The share of the data to hold out, or other data [default: any part with a name such as val or test]
    #[arg(long, value_name = "FRACTION|PATH", allow_negative_numbers = true)]
    validation: Option<Validation>,

    /// How many times to go through the data
    #[arg(long, value_name = "N", default_value = "10", value_parser = clap::value_parser!(u32).range(1..))]
    epochs: u32,

    /// How many samples make a batch [default: 32]
    #[arg(long, value_name = "N")]
    batch_size: Option<NonZeroUsize>,

    #[command(flatten)]
    files: FileArgs,

    #[command(flatten)]
    trainer: TrainerArgs,

    #[command(flatten)]
    images: ImageArgs,
}

#[derive(Clone)]
enum Validation {
    Fraction(f64),
    Path(PathBuf),
}

impl FromStr for Validation {
    type Err = Infallible;

    fn from_str(text: &str) -> std::result::Result<Self, Infallible> {
        let fraction = text.strip_suffix('%').map_or(text.parse(), |share| share.parse().map(|it: f64| it / 100.0));
        Ok(fraction.map_or_else(|_| Self::Path(text.into()), Self::Fraction))
    }
}

impl Train {
    pub fn execute(self, out: &mut dyn Write, python: Option<PythonLoader>) -> Result<()> {
        let mut sources = vec![&*self.model.path, &self.data];
        if let Some(Validation::Path(path)) = &self.validation {
            sources.push(path);
        }
        self.files.check(&sources)?;

        let model = self.model.load(python)?;
        let reader = Reader { model: &model, images: &self.images, labels: self.labels.as_deref() };
        let (training, validation) = self.read(&reader)?;
        let epochs = Epochs::new(&model, training.len(), self.batch_size, self.trainer.accumulate, self.trainer.seed)?;
        let trainer = Trainer::new(&model, self.trainer.options(&epochs, self.epochs, training.labels())?)?;
        for samples in [&training].into_iter().chain(&validation) {
            head::check(&trainer, samples.labels())?;
        }
        // The trainer has all that it needs, and the model's packed weights would only take memory.
        drop(model);

        let record = Record::new(&self.model.path, &trainer, &epochs, &training, validation.as_ref())?;
        let session = Session { trainer, epochs, count: self.epochs, training, validation, record, files: self.files };
        session.run(out)
    }

    fn read(&self, reader: &Reader) -> Result<(Samples, Option<Samples>)> {
        if matches!(self.validation, Some(Validation::Fraction(fraction)) if !(0.0..1.0).contains(&fraction)) {
            return Err(Failure::WrongCall("--validation takes a fraction from 0 up to 1, or a path".into()));
        }
        let (mut training, marked) = reader.training(&self.data, self.validation.is_none())?;
        let validation = match &self.validation {
            None => marked,
            Some(Validation::Fraction(0.0)) => None,
            Some(Validation::Fraction(fraction)) => {
                let count = ((training.len() as f64 * fraction).round() as usize).max(1);
                if count == training.len() {
                    return Err(Failure::in_file(&self.data, format!("validation would take all {count} samples")));
                }
                Some(training.split_off(count, self.trainer.seed))
            }
            Some(Validation::Path(path)) => Some(reader.validation(path, &training)?),
        };
        Ok((training, validation))
    }
}
