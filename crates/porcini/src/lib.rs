//! Porcini loads a trained neural network, compiles it, and runs it on the CPU.
//!
//! ```
//! use porcini::{Model, Options, Tensor};
//!
//! # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))?;
//! let model = Model::load("examples/digits/model.onnx", &Options::default())?;
//! let blank = Tensor::new(&[1, 1, 8, 8], &[0.0f32; 64])?;
//! let outputs = model.run(&[("image", &blank)])?;
//! assert_eq!(outputs["probabilities"].shape(), [1, 10]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! This crate is the whole of Porcini's Rust API. The crates behind it are free to change.

mod build;
pub mod check;
mod compile;
mod fault;
mod generate;
mod gradient;
mod io;
mod model;
mod options;
mod plugin;
pub mod protect;
pub mod quantize;
mod registry;
mod roles;
mod save;
mod shapes;
mod trace;
pub mod train;
mod variants;
mod weights;

pub use fault::panic_message;
pub use generate::Generator;
pub use gradient::GradientOf;
pub use io::{Outputs, TensorInfo};
pub use model::Model;
pub use options::{Options, PassObserver, PassReport, Precision};
pub use porcini_formats::onnx::operators as onnx_operators;
pub use porcini_formats::sealed::Lock;
pub use porcini_formats::{Key, Metadata, npy, safetensors, write_file};
pub use porcini_ir::{self as ir, Dim, Name};
pub use porcini_ops as ops;
pub use porcini_runtime::{Interrupter, Isa, LayerProfile, Profile, StepProfile, interruptible};
pub use porcini_tensor::{DType, Element, Error, ErrorKind, Number, Result, Tensor, TensorRef, bf16, f16};
pub use porcini_transform as transform;
pub use registry::Registry;
pub use trace::NonFinite;
pub use weights::Weights;
