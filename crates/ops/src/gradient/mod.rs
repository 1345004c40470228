//! Reverse-mode differentiation: what a rule sees, and the walk that applies the rules to a graph.

mod backward;
mod branches;
mod cotangent;
mod loops;
mod recompute;
mod region;
mod walk;

pub use backward::{Backward, Gradient};
pub use walk::differentiate;
