//! Fine-tunes a loaded model.
//!
//! ```
//! use porcini::train::{Loss, TrainOptions, Trainer};
//! use porcini::{Model, Options, Tensor};
//!
//! let model = Model::build(&Options::default(), |b| {
//!     let weight = b.parameter("weight", Tensor::new(&[1, 1], &[0.0f32])?);
//!     b.output("y", b.input("x", "f32[N,1]".parse()?).matmul(weight));
//!     Ok(())
//! })?;
//! let mut trainer = Trainer::new(&model, TrainOptions { loss: Loss::Mse, lr: 0.5, ..TrainOptions::default() })?;
//! let (x, y) = (Tensor::new(&[1, 1], &[1.0f32])?, Tensor::new(&[1], &[3.0f32])?);
//! assert_eq!(trainer.step(&[("x", &x)], Some(&y))?, 9.0);
//! assert_eq!(trainer.model()?.run(&[("x", &x)])?["y"].item::<f64>()?, 3.0);
//! # Ok::<(), porcini::Error>(())
//! ```

mod checkpoint;
mod choose;
mod forward;
mod head;
mod lora;
mod loss;
mod network;
mod optimizer;
mod options;
mod private;
mod program;
mod rows;
mod schedule;
mod snapshot;
mod state;
mod tally;
mod trainer;

pub use loss::{CustomLoss, Loss};
pub use optimizer::Optimizer;
pub use options::{Lora, TrainOptions};
pub use schedule::{Decay, Schedule};
pub use state::State;
pub use tally::Tally;
pub use trainer::Trainer;
