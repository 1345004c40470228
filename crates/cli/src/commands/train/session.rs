//! The loop over epochs and batches, and what is kept however it ends.

use std::io::{self, Write};
use std::time::Instant;

use indicatif::ProgressBar;
use porcini::ErrorKind;
use porcini::train::Trainer;

use super::epochs::Epochs;
use super::files::FileArgs;
use super::interrupt::Interrupt;
use super::plot;
use super::record::{Epoch, Record};
use super::validate::{Score, loss_text};
use crate::data::{Batch, Samples};
use crate::failure::{Failure, Result};
use crate::{bars, note};

pub struct Session {
    pub trainer: Trainer,
    pub epochs: Epochs,
    /// How many epochs to train for, those of earlier runs included.
    pub count: u32,
    pub training: Samples,
    pub validation: Option<Samples>,
    pub record: Record,
    pub files: FileArgs,
}

/// What the loop watches and tells.
struct Surroundings<'a> {
    interrupt: Interrupt,
    bar: ProgressBar,
    out: &'a mut dyn Write,
    /// A reader that goes away must not cost the run, so the failure waits for the end.
    written: io::Result<()>,
    last_saved: Option<Instant>,
}

impl Session {
    pub fn run(mut self, out: &mut dyn Write) -> Result<()> {
        if self.files.resume {
            self.resume()?;
        }
        let bar = bars::counted("", self.batches_in(self.count as usize)).with_position(self.record.batches);
        bar.reset_eta();
        let mut around = Surroundings { interrupt: Interrupt::watch()?, bar, out, written: Ok(()), last_saved: None };
        let outcome = self.train(&mut around);
        around.bar.finish_and_clear();

        match outcome {
            Ok(()) => self.finish().and(around.written.map_err(Failure::Output)),
            Err(failure) if self.record.batches == 0 => Err(failure),
            Err(Failure::Refusal(reason)) if self.record.has_diverged => {
                self.finish()?;
                let output = self.files.output.display();
                Err(Failure::Refusal(format!("{reason}\n{output} has those weights; try a lower --lr, or --clip-norm")))
            }
            Err(failure) => {
                self.save_progress()?;
                let (checkpoint, updates) = (self.files.checkpoint(), self.trainer.steps());
                note(&format!("stopped after {updates} updates, which {} holds", checkpoint.display()));
                note("to go on, run the same command with --resume");
                Err(failure)
            }
        }
    }

    fn batches_in(&self, epochs: usize) -> u64 {
        self.epochs.len() as u64 * epochs as u64
    }

    fn resume(&mut self) -> Result<()> {
        let path = self.files.checkpoint();
        if !path.exists() {
            note(&format!("there is no {} yet, so this run starts from the beginning", path.display()));
            return Ok(());
        }
        let metadata = self.trainer.resume(&path)?;
        self.record = self.record.resumed(&metadata).map_err(|reason| Failure::in_file(&path, reason))?;
        let (batches, done) = (self.record.batches, self.record.epochs.len());
        if !(self.batches_in(done)..=self.batches_in(done + 1)).contains(&batches) {
            return Err(Failure::in_file(&path, "its record is damaged"));
        }
        if batches > self.batches_in(self.count as usize) {
            return Err(Failure::in_file(&path, format!("it is already past --epochs {}", self.count)));
        }
        note(&format!("resuming after {} updates", self.trainer.steps()));
        Ok(())
    }

    fn train(&mut self, around: &mut Surroundings) -> Result<()> {
        for epoch in self.record.epochs.len()..self.count as usize {
            let title = format!("epoch {}/{}", epoch + 1, self.count);
            around.bar.set_prefix(title.clone());
            let batches = self.epochs.batches(epoch);
            for rows in &batches[(self.record.batches - self.batches_in(epoch)) as usize..] {
                around.interrupt.check()?;
                let loss = self.step(&self.training.batch(rows)?)?;
                self.record.add(loss, rows.len());
                around.bar.set_message(format!("loss {}", loss_text(self.record.running.get())));
                around.bar.inc(1);
                if around.last_saved.is_none_or(|then| then.elapsed().as_secs() >= self.files.checkpoint_every) {
                    self.save_progress()?;
                    around.last_saved = Some(Instant::now());
                }
            }
            if epoch + 1 == self.count as usize {
                self.check_last_update(&batches[0])?;
            }
            let summary = self.close_epoch(around)?;
            let written =
                around.bar.suspend(|| writeln!(around.out, "{title}: {summary}").and_then(|()| around.out.flush()));
            around.written = std::mem::replace(&mut around.written, Ok(())).and(written);
        }
        Ok(())
    }

    fn step(&mut self, batch: &Batch) -> Result<f64> {
        self.trainer.step(&batch.inputs.borrowed(), Some(&batch.labels)).map_err(|error| {
            self.record.has_diverged = error.kind() == ErrorKind::NotFinite;
            let (epoch, batch) = (self.record.epochs.len(), self.record.batches);
            let batch = (batch - self.batches_in(epoch) + 1).min(self.epochs.len() as u64);
            error.at(format!("epoch {}, batch {batch}", epoch + 1)).into()
        })
    }

    /// No later loss will show whether the last update spoilt the weights. If it did, a step fails and undoes it.
    fn check_last_update(&mut self, rows: &[usize]) -> Result<()> {
        let batch = self.training.batch(rows)?;
        let (loss, _) = self.trainer.evaluate(&batch.inputs.borrowed(), Some(&batch.labels))?;
        if loss.is_finite() { Ok(()) } else { self.step(&batch).map(drop) }
    }

    /// Validates, and gives the epoch's line.
    fn close_epoch(&mut self, around: &Surroundings) -> Result<String> {
        let score = self.validation.as_ref().map(|samples| {
            around.bar.set_message("validating");
            Score::of(&mut self.trainer, samples, &self.epochs, &around.interrupt)
        });
        let score = score.transpose()?;
        let loss = std::mem::take(&mut self.record.running).get();
        let validation_loss = score.as_ref().map(|score| score.loss.get()).filter(|loss| loss.is_finite());
        self.record.epochs.push(Epoch { loss, validation_loss });
        Ok(format!("loss {}{}", loss_text(loss), score.map_or(String::new(), |score| format!(", {score}"))))
    }

    fn save_progress(&self) -> Result<()> {
        self.trainer.save_checkpoint_with(self.files.checkpoint(), &self.record.metadata())?;
        let Some(path) = &self.files.plot else { return Ok(()) };
        let title = self.files.output.file_name().unwrap_or_default().to_string_lossy();
        Ok(porcini::write_file(path, plot::svg(&title, &self.record, self.epochs.len()))?)
    }

    /// The checkpoint comes first, so that a model which cannot be saved loses nothing.
    fn finish(&self) -> Result<()> {
        self.save_progress()?;
        self.trainer.model()?.save(&self.files.output)?;
        if let Some(classes) = self.training.labels().classes() {
            let names = serde_json::to_string_pretty(classes).expect("a list of text");
            porcini::write_file(self.files.class_names(), names + "\n")?;
        }
        if !self.files.keeps_checkpoint() {
            let path = self.files.checkpoint();
            std::fs::remove_file(&path).map_err(|error| Failure::in_file(&path, error))?;
        }
        Ok(())
    }
}
