//! How a model is compiled.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use porcini_ir::{Graph, Name};
use porcini_runtime::{Cpu, Exactness, Isa};
use porcini_tensor::{Error, Result, error};

use crate::{Key, Registry, Weights};

/// The settings of [`Model::load`](crate::Model::load). The defaults suit most uses.
#[derive(Clone, Default)]
pub struct Options {
    /// How many threads one run may use. The default is one for each CPU that affinity and quotas allow.
    pub threads: Option<usize>,
    /// The arithmetic to use.
    pub precision: Precision,
    /// The instruction set. The default is what the environment variable `PORCINI_ISA` names, or else the CPU's best.
    pub isa: Option<Isa>,
    /// The key of an encrypted file. A file that is not encrypted ignores it.
    pub key: Option<Key>,
    /// Whether what is saved of a protected model may be unprotected: copies, exports and checkpoints.
    pub in_the_clear: bool,
    /// Weights that replace the file's own, by name.
    pub weights: Option<Arc<Weights>>,
    /// The operators and passes. The default is the built-ins.
    pub registry: Option<Arc<Registry>>,
    /// Inputs whose shapes are fixed while loading. A symbolic size that this settles is fixed wherever it occurs.
    pub shapes: Vec<(Name, Vec<usize>)>,
    /// Is told of each pass that changes the graph while the model loads.
    pub observer: Option<PassObserver>,
}

/// See [`Options::observer`]. An error stops the load.
pub type PassObserver = Arc<dyn Fn(&PassReport) -> Result<()> + Send + Sync>;

/// What one pass did.
#[non_exhaustive]
pub struct PassReport<'a> {
    /// The pass's name.
    pub name: &'a str,
    /// The graph that it was given.
    pub before: &'a Graph,
    /// The graph that it left.
    pub after: &'a Graph,
    /// How long it took.
    pub time: Duration,
    /// Whether the graphs are a [protected](crate::Model::is_protected) model's, and so must not be written out.
    pub is_protected: bool,
}

impl Options {
    pub(crate) fn cpu(&self) -> Result<Cpu> {
        let named = std::env::var("PORCINI_ISA").ok().filter(|name| self.isa.is_none() && !name.is_empty());
        let named =
            named.map(|name| name.parse().map_err(|fault| error!(Input: "PORCINI_ISA: {fault}"))).transpose()?;
        Cpu::new(self.threads, self.isa.or(named))
    }
}

/// The arithmetic that a model's `f32` operators use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// `f32` throughout.
    #[default]
    F32,
    /// Dense layers, convolutions and attention multiply scaled 16-bit integers, where that is faster. The relative
    /// error of a model's output is typically about 1e-3.
    Fast,
}

impl Precision {
    pub(crate) fn exactness(self) -> Exactness {
        match self {
            Self::F32 => Exactness::Transformed,
            Self::Fast => Exactness::Narrow,
        }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::F32 => "f32",
            Self::Fast => "fast",
        })
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name {
            "f32" => Ok(Self::F32),
            "fast" => Ok(Self::Fast),
            _ => Err(error!(Unsupported: "the precision {name:?} is not supported; use \"f32\" or \"fast\"")),
        }
    }
}
