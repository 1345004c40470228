//! Weights apart from their model, in MindSpore's checkpoints and in safetensors files.

use std::collections::BTreeMap;
use std::path::Path;

use porcini_formats::{Key, safetensors};
use porcini_ir::{Graph, Name, Source, Type};
use porcini_ops::{OpRegistry, infer_graph};
use porcini_tensor::{Context, FileBytes, Result, Tensor, ensure};

use crate::foreign::{parse_ckpt, write_ckpt};
use crate::roles::{Role, role};

/// Tensors that take the place of a model's weights of the same names. See [`Options::weights`](crate::Options).
#[derive(Clone, Debug, Default)]
pub struct Weights {
    /// The tensors. Those that the model has no use for, such as an optimiser's state, are passed over.
    pub tensors: BTreeMap<Name, Tensor>,
    /// Whether a weight that is not among them keeps its value. Otherwise that is an error.
    pub partial: bool,
}

impl Weights {
    /// Reads a `.ckpt` file, which may be encrypted, or a safetensors file. The format is detected.
    pub fn read(path: impl AsRef<Path>, key: Option<&Key>) -> Result<Self> {
        let path = path.as_ref();
        let parse = |file: FileBytes| match safetensors::has_signature(file.bytes()) {
            true => safetensors::parse(&file).map(|contents| contents.tensors),
            false => parse_ckpt(file, key),
        };
        Ok(Self { tensors: FileBytes::open(path).and_then(parse).at(|| path.display())?, partial: false })
    }

    /// Writes a file, whole or not at all: safetensors if its name ends so, and else MindSpore's `.ckpt`.
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if !has_extension(path, "safetensors") {
            return write_ckpt(path, &self.tensors);
        }
        safetensors::write(path, &safetensors::Contents { tensors: self.tensors.clone(), ..Default::default() })
    }

    /// Puts them into a graph, or lists all that is wrong. Floats take the weight's own precision.
    pub(crate) fn put_into(&self, graph: &mut Graph, ops: &OpRegistry) -> Result<()> {
        let (mut missing, mut mismatched, mut fitting) = (Vec::new(), Vec::new(), Vec::new());
        let mut unused = self.tensors.clone();
        for value in graph.values().filter(|&value| graph.source(value) == Source::Parameter) {
            let Some((name, own)) = graph.name(value).zip(graph.constant(value)) else { continue };
            unused.remove(name);
            let fits = |new: &Tensor| {
                new.shape() == own.shape()
                    && (new.dtype() == own.dtype() || (new.dtype().is_float() && own.dtype().is_float()))
            };
            match self.tensors.get(name) {
                Some(new) if fits(new) => fitting.push((value, new.cast(own.dtype())?)),
                Some(new) => mismatched.push(format!("{name:?} is {}, not {}", Type::of(new), Type::of(own))),
                None if role(graph, ops, value) != Role::Literal => missing.push(format!("{name:?}")),
                None => {}
            }
        }
        if self.partial && !fitting.is_empty() {
            missing.clear();
        }
        let is_sound = missing.is_empty() && mismatched.is_empty() && !fitting.is_empty();
        let unused = unused.keys().map(|name| format!("{name:?}")).collect();
        let lists = [("missing", missing), ("mismatched", mismatched), ("not in the model", unused)];
        ensure!(is_sound, Input: "the weights do not fit the model{}", lists.map(listed).concat());
        for (value, tensor) in fitting {
            graph.make_input(value);
            graph.make_parameter(value, tensor);
        }
        infer_graph(graph, ops)
    }
}

fn listed((title, entries): (&str, Vec<String>)) -> String {
    const SHOWN: usize = 20;
    match entries.len() {
        0 => String::new(),
        1..=SHOWN => format!("; {title}: {}", entries.join(", ")),
        len => format!("; {title}: {} and {} more", entries[..SHOWN].join(", "), len - SHOWN),
    }
}

pub(crate) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}
