//! What a checkpoint holds for the command: what the run is of, how far it has come, and its losses.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use porcini::train::Trainer;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_64;

use super::epochs::Epochs;
use crate::data::Samples;
use crate::failure::{Failure, Result};

/// Its key in the checkpoint's metadata.
const KEY: &str = "command";

/// The curve has from half as many points up to this many, however long the run.
const MAX_POINTS: usize = 512;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    /// What must stay the same for a run to go on exactly, besides the trainer's options.
    settings: BTreeMap<String, String>,
    /// How many batches have been trained on.
    pub batches: u64,
    /// The loss of the epoch that is under way.
    pub running: Mean,
    pub epochs: Vec<Epoch>,
    /// The mean loss of each `2^halvings` batches.
    curve: Vec<Mean>,
    halvings: u32,
    pub has_diverged: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Epoch {
    pub loss: f64,
    /// Absent too if it was not finite.
    pub validation_loss: Option<f64>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Mean {
    sum: f64,
    weight: f64,
}

impl Mean {
    pub fn add(&mut self, value: f64, weight: f64) {
        *self = Self { sum: self.sum + value * weight, weight: self.weight + weight };
    }

    pub fn get(self) -> f64 {
        self.sum / self.weight
    }
}

impl Record {
    pub fn new(
        model: &Path,
        trainer: &Trainer,
        epochs: &Epochs,
        training: &Samples,
        held_out: Option<&Samples>,
    ) -> Result<Self> {
        let described = |samples: &Samples| format!("{} samples ({:016x})", samples.len(), samples.fingerprint());
        let settings = [
            ("the model's file", format!("{:016x}", hash_file(model).map_err(|error| Failure::in_file(model, error))?)),
            ("the data", described(training)),
            ("the validation data", held_out.map_or("none".into(), described)),
            ("--batch-size", epochs.batch_size.to_string()),
            ("--lr", trainer.options().lr.to_string()),
            ("--seed", trainer.options().seed.to_string()),
        ];
        Ok(Self { settings: settings.map(|(name, value)| (name.to_owned(), value)).into(), ..Self::default() })
    }

    pub fn add(&mut self, loss: f64, samples: usize) {
        if self.batches >> self.halvings == MAX_POINTS as u64 {
            let merged =
                |pair: &[Mean]| Mean { sum: pair[0].sum + pair[1].sum, weight: pair[0].weight + pair[1].weight };
            (self.curve, self.halvings) = (self.curve.chunks_exact(2).map(merged).collect(), self.halvings + 1);
        }
        let point = (self.batches >> self.halvings) as usize;
        self.curve.resize(point + 1, Mean::default());
        self.curve[point].add(loss, samples as f64);
        self.running.add(loss, samples as f64);
        self.batches += 1;
    }

    /// Each point's batch, counted from one, and its loss.
    pub fn curve(&self) -> impl Iterator<Item = (u64, f64)> {
        (1..).zip(&self.curve).map(|(number, mean)| (self.batches.min(number << self.halvings), mean.get()))
    }

    pub fn metadata(&self) -> BTreeMap<String, String> {
        [(KEY.to_owned(), serde_json::to_string(self).expect("its keys are text"))].into()
    }

    /// The record in a checkpoint's metadata, if that is of the run that this one describes.
    pub fn resumed(&self, metadata: &BTreeMap<String, String>) -> std::result::Result<Self, String> {
        let text = metadata.get(KEY).ok_or("this command did not write it, so it has no place in the data")?;
        let saved: Self = serde_json::from_str(text).map_err(|error| format!("its record is damaged ({error})"))?;
        if saved.halvings >= u64::BITS - MAX_POINTS.ilog2() || saved.batches >> saved.halvings > MAX_POINTS as u64 {
            return Err("its record is damaged".into());
        }
        if saved.has_diverged {
            return Err("its run ended at a loss that was not finite, and would do so again".into());
        }
        let differences = self.settings.iter().filter_map(|(name, here)| {
            let there = saved.settings.get(name).map_or("unknown", String::as_str);
            (there != here).then(|| format!("{name} was {there}, and is now {here}"))
        });
        match Vec::from_iter(differences).join("; ") {
            differences if differences.is_empty() => Ok(saved),
            differences => Err(format!("it is of another run: {differences}")),
        }
    }
}

fn hash_file(path: &Path) -> io::Result<u64> {
    let (mut file, mut hasher) = (BufReader::with_capacity(1 << 20, File::open(path)?), XxHash3_64::new());
    while let chunk @ [_, ..] = file.fill_buf()? {
        std::hash::Hasher::write(&mut hasher, chunk);
        let len = chunk.len();
        file.consume(len);
    }
    Ok(std::hash::Hasher::finish(&hasher))
}
