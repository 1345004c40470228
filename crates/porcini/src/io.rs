//! What a model takes and gives.

use std::fmt;
use std::ops::Index;

use porcini_ir::{Dim, Graph, Name, Type};
use porcini_tensor::{DType, Tensor};
use smallvec::SmallVec;

/// The name and type of an input or an output.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorInfo {
    /// Its name.
    pub name: Name,
    /// Its element type.
    pub dtype: DType,
    /// Its sizes, which may be symbolic, or `None` if its rank is not fixed.
    pub shape: Option<Vec<Dim>>,
    /// What a sequence or an optional holds, or the keys and the values of a map.
    pub items: Vec<TensorInfo>,
}

impl TensorInfo {
    pub(crate) fn new(name: Name, ty: &Type) -> Self {
        let items = ty.items.as_deref().unwrap_or_default().iter().map(|item| Self::new(name.clone(), item)).collect();
        Self { name, dtype: ty.dtype, shape: ty.dims.as_ref().map(|dims| dims.to_vec()), items }
    }

    /// A graph's outputs, with what its file declares for them.
    pub(crate) fn outputs_of(graph: &Graph, declared: &[Option<Type>]) -> Vec<Self> {
        let outputs = graph.outputs().iter().enumerate().map(|(index, output)| {
            Self::new(output.name.clone(), graph.ty(output.value))
                .named_as(declared.get(index).and_then(Option::as_ref))
        });
        outputs.collect()
    }

    pub(crate) fn ty(&self) -> Type {
        let items = (!self.items.is_empty()).then(|| self.items.iter().map(Self::ty).collect());
        Type { dims: self.shape.as_deref().map(Into::into), items, ..Type::unranked(self.dtype) }
    }

    /// Takes the file's own name for each size that inference has no number or name for, and its shape if
    /// inference has none.
    pub(crate) fn named_as(mut self, declared: Option<&Type>) -> Self {
        let is_named = |dim: &Dim| matches!(dim.as_symbol(), Some(porcini_ir::Symbol::Named(_)));
        let declared = declared.and_then(|ty| ty.dims.as_ref());
        if let Some((shape, declared)) = self.shape.as_mut().zip(declared).filter(|(a, b)| a.len() == b.len()) {
            let vague = shape.iter_mut().zip(declared).filter(|(dim, name)| dim.known().is_none() && is_named(name));
            vague.for_each(|(dim, name)| *dim = name.clone());
        }
        if self.shape.is_none() {
            self.shape = declared.map(|dims| dims.to_vec());
        }
        self
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name.escape_debug(), self.ty())
    }
}

/// The results of a run, in the graph's order. Index it by name.
#[derive(Clone, Debug)]
pub struct Outputs(pub(crate) SmallVec<[(Name, Tensor); 2]>);

impl Outputs {
    /// The output with this name.
    pub fn get(&self, name: &str) -> Option<&Tensor> {
        self.0.iter().find(|(own, _)| **own == *name).map(|(_, tensor)| tensor)
    }

    /// The names and tensors.
    pub fn iter(&self) -> std::slice::Iter<'_, (Name, Tensor)> {
        self.0.iter()
    }
}

impl Index<&str> for Outputs {
    type Output = Tensor;

    fn index(&self, name: &str) -> &Tensor {
        self.get(name).unwrap_or_else(|| panic!("the model has no output {name:?}"))
    }
}

impl IntoIterator for Outputs {
    type Item = (Name, Tensor);
    type IntoIter = smallvec::IntoIter<[(Name, Tensor); 2]>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
