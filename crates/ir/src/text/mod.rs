//! The text form of a graph. It prints deterministically and parses back.
//!
//! ```text
//! graph(%x: f32[N,3]) {
//!   %w = param f32[3](1.0, 2.0, 3.0)
//!   %y: f32[N,3] = Mul(%x, %w) name "scale"
//!   %z: f32[3,N] = Transpose(%y) {perm = [1, 0]}
//!   return %z as "out"
//! }
//! ```
//!
//! `_` is an operand that is left out, and `#` starts a comment. After its attributes, a node may have `stateful`,
//! `name "..."`, `merged [...]`, `primal {...}` and then its regions, each a `graph`. The types of results may be
//! left for inference to fill in.

mod parse;
mod print;
mod scanner;

pub use print::{Detail, Text};
