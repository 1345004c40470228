//! The compiler, tested against the reference interpreter. One binary holds it all, to keep linking short.

mod allocation;
mod chains;
mod check;
mod differential;
mod extend;
mod generate;
mod gradients;
mod hostile;
mod manual;
mod operators;
mod passes;
mod pipeline;
#[cfg(unix)]
mod plugins;
mod saving;
mod support;
