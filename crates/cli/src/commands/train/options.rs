//! The flags that become a trainer's options.

use porcini::train::{Decay, Lora, Loss, Optimizer, Schedule, TrainOptions};

use super::epochs::Epochs;
use super::head;
use crate::data::Labels;
use crate::failure::{Failure, Result};

#[derive(clap::Args)]
#[command(next_help_heading = "Training")]
pub struct TrainerArgs {
    /// cross_entropy, binary_cross_entropy or mse
    #[arg(long, default_value = "cross_entropy")]
    loss: Loss,

    /// The model's output that the loss is of [default: the first that is a float]
    #[arg(long, value_name = "NAME")]
    loss_output: Option<String>,

    /// That output's axis of classes [default: 1 for images and volumes, and else the last]
    #[arg(long, value_name = "AXIS", allow_negative_numbers = true)]
    class_axis: Option<i64>,

    /// sgd, momentum, adam or adamw
    #[arg(long, default_value = "adam")]
    optimizer: Optimizer,

    /// The learning rate
    #[arg(long, default_value = "0.001", value_parser = amount)]
    lr: f64,

    /// SGD's momentum [default: 0.9 for momentum, and none for sgd]
    #[arg(long, value_parser = amount)]
    momentum: Option<f64>,

    /// Use Nesterov's momentum
    #[arg(long)]
    nesterov: bool,

    /// How slowly Adam forgets the gradients and their squares [default: 0.9,0.999]
    #[arg(long, value_name = "FIRST,SECOND", value_parser = pair)]
    betas: Option<[f64; 2]>,

    /// What Adam adds to its divisor [default: 1e-8]
    #[arg(long, value_parser = amount)]
    epsilon: Option<f64>,

    /// [default: 0.01 for adamw, and else none]
    #[arg(long, value_name = "RATE", value_parser = amount)]
    weight_decay: Option<f64>,

    /// How the learning rate falls
    #[arg(long, value_enum, default_value = "constant")]
    schedule: Fall,

    /// For how many updates it first rises
    #[arg(long, value_name = "UPDATES", default_value = "0")]
    warmup: u64,

    /// The epochs between the steps of --schedule step [default: 1]
    #[arg(long, value_name = "EPOCHS", value_parser = clap::value_parser!(u32).range(1..))]
    step_every: Option<u32>,

    /// What each of those steps multiplies the rate by [default: 0.1]
    #[arg(long, value_name = "FACTOR", value_parser = amount)]
    step_factor: Option<f64>,

    /// Scale the gradients down to this L2 norm, when theirs is larger
    #[arg(long, value_name = "NORM", value_parser = amount)]
    clip_norm: Option<f64>,

    /// How many batches have their gradients averaged for each update
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    pub accumulate: u32,

    /// The weights to train, by their names or their nodes', with * and ? [default: all]
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',')]
    train: Option<Vec<String>>,

    /// Weights to leave as they are
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',')]
    freeze: Vec<String>,

    /// Put in a new last layer, with as many outputs as the labels need, or with N
    #[arg(long, value_name = "N", require_equals = true)]
    new_head: Option<Option<usize>>,

    /// Train updates of this rank to the dense layers, and merge them at the end
    #[arg(long, value_name = "RANK")]
    lora: Option<usize>,

    /// What scales those updates, over their rank [default: the rank]
    #[arg(long, value_name = "ALPHA", requires = "lora", value_parser = amount)]
    lora_alpha: Option<f64>,

    /// Nodes to compute again for the gradient, which saves memory; '*' is all
    #[arg(long, value_name = "PATTERN,...", value_delimiter = ',')]
    recompute: Vec<String>,

    /// Let BatchNorm use each batch's statistics, and update its stored ones
    #[arg(long)]
    update_statistics: bool,

    /// Decides the order of the samples, which are held out, new weights and dropout
    #[arg(long, default_value = "0")]
    pub seed: u64,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Fall {
    Constant,
    Linear,
    Cosine,
    Step,
}

impl TrainerArgs {
    /// The options for `count` epochs on these labels.
    pub fn options(&self, epochs: &Epochs, count: u32, labels: &Labels) -> Result<TrainOptions> {
        let head = self.new_head.map(|width| width.map_or_else(|| head::width_for(&self.loss, labels), Ok));
        Ok(TrainOptions {
            loss: self.loss.clone(),
            output: self.loss_output.as_deref().map(Into::into),
            class_axis: self.class_axis,
            optimizer: self.optimizer()?,
            lr: self.lr,
            schedule: self.schedule(epochs.updates() as u64, count)?,
            weight_decay: self.weight_decay,
            clip_norm: self.clip_norm,
            accumulate: epochs.accumulate,
            train: self.train.clone(),
            freeze: self.freeze.clone(),
            head: head.transpose()?,
            lora: self.lora.map(|rank| Lora { rank, alpha: self.lora_alpha.unwrap_or(rank as f64) }),
            recompute: self.recompute.clone(),
            update_statistics: self.update_statistics,
            seed: self.seed,
        })
    }

    fn optimizer(&self) -> Result<Optimizer> {
        let tuned = self.optimizer.tuned(self.momentum, self.nesterov, self.betas, self.epsilon);
        tuned.map_err(|error| Failure::WrongCall(error.to_string()))
    }

    fn schedule(&self, updates_an_epoch: u64, epochs: u32) -> Result<Schedule> {
        if self.schedule != Fall::Step && (self.step_every.is_some() || self.step_factor.is_some()) {
            return Err(Failure::WrongCall("--step-every and --step-factor are for --schedule step".into()));
        }
        let updates = |epochs: u32| updates_an_epoch * u64::from(epochs);
        let decay = match self.schedule {
            Fall::Constant => Decay::Constant,
            Fall::Linear => Decay::Linear { end: updates(epochs) },
            Fall::Cosine => Decay::Cosine { end: updates(epochs) },
            Fall::Step => {
                Decay::Step { every: updates(self.step_every.unwrap_or(1)), factor: self.step_factor.unwrap_or(0.1) }
            }
        };
        Ok(Schedule { warmup: self.warmup, decay })
    }
}

fn amount(text: &str) -> std::result::Result<f64, &'static str> {
    text.trim().parse().ok().filter(|x: &f64| x.is_finite() && *x >= 0.0).ok_or("expected a number from 0 up")
}

fn pair(text: &str) -> std::result::Result<[f64; 2], &'static str> {
    let (first, second) = text.split_once(',').ok_or("expected two numbers")?;
    Ok([amount(first)?, amount(second)?])
}
