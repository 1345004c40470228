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
//! | To | See |
//! | --- | --- |
//! | Load, run and save | [`Model`], [`Options`], [`Tensor`] and [`TensorRef`] |
//! | Generate with a key-value cache | [`Model::decoder`] |
//! | Differentiate or fine-tune | [`Model::vjp`], [`Model::grad`] and [`train`] |
//! | Add operators, gradients and passes | [`Registry`], [`ops`] and [`transform`] |
//! | Encrypt or obfuscate | [`protect`] |
//! | Check answers | [`check`] |
//!
//! Its features are all on by default. Without them it is a runtime for `.porcini` files.
//!
//! | Feature | Adds |
//! | --- | --- |
//! | `compiler` | The built-in passes and gradient rules, and so training |
//! | `formats` | ONNX, MindSpore, TFLite and NumPy files, and `compiler` |
//! | `simd-fft` | Faster Fourier transforms |
//!
//! This crate is the whole of Porcini's Rust API. The crates behind it are free to change.

mod build;
pub mod check;
mod compile;
mod decoder;
mod fault;
#[cfg_attr(not(feature = "formats"), path = "no_foreign.rs")]
mod foreign;
mod generate;
mod gradient;
mod io;
mod model;
mod naming;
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

pub use decoder::Decoder;
pub use fault::panic_message;
pub use generate::Generator;
pub use gradient::GradientOf;
pub use io::{Outputs, TensorInfo};
pub use model::Model;
pub use options::{Options, PassObserver, PassReport, Precision};
pub use porcini_formats::sealed::Lock;
pub use porcini_formats::{Key, Metadata, safetensors, write_file};
#[cfg(feature = "formats")]
pub use porcini_formats::{data_files, npy, onnx::operators as onnx_operators};
pub use porcini_ir::{self as ir, Dim, Name};
pub use porcini_ops as ops;
pub use porcini_runtime::{Interrupter, Isa, LayerProfile, Profile, StepProfile, interruptible};
pub use porcini_tensor::{DType, Element, Error, ErrorKind, Number, Result, Tensor, TensorRef, bf16, f16};
pub use porcini_transform as transform;
pub use registry::Registry;
pub use trace::NonFinite;
pub use weights::Weights;
