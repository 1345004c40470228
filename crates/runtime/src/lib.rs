//! Runs a graph on the CPU. Only this crate knows both graphs and kernels.
//!
//! Compiling happens once, with symbolic sizes:
//!
//! 1. `prepare` brings the graph into the form that there are kernels for.
//! 2. `stages` cuts it wherever a size is learned only by running.
//! 3. `select` walks it backward from the outputs, fusing nodes into steps and packing weights. A node that only
//!    rearranges elements is a `view`, and costs nothing where its reader can follow strides.
//! 4. `schedule` decides where each value lives.
//!
//! A run binds the symbols from its inputs. For sizes that it has not met lately, it makes a `plan`: the numbers that
//! the kernels need, and an offset in one arena for each value.

#![forbid(unsafe_code)]

mod arena;
mod cache;
mod cpu;
mod deciding;
mod dynamic;
mod executable;
mod frame;
mod interrupt;
mod kernel;
mod plan;
mod prepare;
mod profile;
mod schedule;
mod select;
mod sizes;
mod specialise;
mod stage;
mod stages;
mod store;
mod user;
mod view;

pub use cache::Cache;
pub use cpu::Cpu;
pub use executable::Executable;
pub use interrupt::{Interrupter, interruptible};
pub use porcini_kernels::{Exactness, Isa};
pub use profile::{LayerProfile, Profile, StepProfile};
pub use store::Store;
