//! The losses, and the labels that they take.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use porcini_ir::{Dim, Graph, Name, Type, ValueId};
use porcini_ops::builtin::{GatherElements, Identity, LogSoftmax, ReduceMean, ReduceSum, Sigmoid, Softmax, Softplus};
use porcini_ops::{Builder, Expr, Op, axis_index};
use porcini_tensor::{DType, Error, Result, Tensor, ensure, error};

use crate::gradient::as_input_type;

/// The label of a place that cross-entropy leaves out, as in PyTorch.
const IGNORED: i64 = -100;

/// Builds a loss from a model's outputs and the labels, which are absent if a step gives none.
pub type CustomLoss =
    Arc<dyn for<'b> Fn(&'b Builder<'b>, &[(Name, Expr<'b>)], Expr<'b>) -> Result<Expr<'b>> + Send + Sync>;

/// What training makes smaller. Each is a mean over the batch.
#[derive(Clone)]
pub enum Loss {
    /// Of logits, or of what a final softmax is given. Labels are class numbers, of which -100 is left out, or are
    /// probabilities in the output's shape.
    CrossEntropy,
    /// Of logits, or of what a final sigmoid is given. Labels lie from 0 to 1.
    BinaryCrossEntropy,
    /// The mean squared error.
    Mse,
    /// The mean of whatever this builds.
    Custom(CustomLoss),
}

/// The output that a loss is of.
#[derive(Clone)]
pub(super) struct Objective {
    pub(super) loss: Loss,
    /// The output's position.
    pub(super) output: usize,
    pub(super) ty: Type,
    pub(super) class_axis: Option<i64>,
}

impl Objective {
    fn dims(&self) -> Result<&[Dim]> {
        self.ty
            .dims
            .as_deref()
            .ok_or_else(|| error!(Unsupported: "the rank of the output must be known to train on it"))
    }

    pub(super) fn axis(&self) -> Result<usize> {
        let rank = self.dims()?.len();
        axis_index(self.class_axis.unwrap_or(if rank > 3 { 1 } else { -1 }), rank)
            .map_err(|error| error.at("the axis of the classes"))
    }

    /// What the step's graph takes for some labels.
    pub(super) fn targets(&self, labels: Option<&Tensor>) -> Result<Vec<Tensor>> {
        if let Loss::Custom(_) = self.loss {
            return Ok(labels.into_iter().cloned().collect());
        }
        let labels = labels.ok_or_else(|| error!(Input: "this loss needs labels"))?;
        ensure!(labels.dtype().is_number() || labels.dtype() == DType::Bool, Input: "labels must be numbers, not {}", labels.dtype());
        ensure!(!labels.is_empty(), Input: "the batch is empty");
        let dims = self.dims()?;
        if !matches!(self.loss, Loss::CrossEntropy) || (labels.dtype().is_float() && labels.rank() == dims.len()) {
            let is_probability = |x: &f64| (0.0..=1.0).contains(x);
            let stray = (!matches!(self.loss, Loss::Mse)).then(|| labels.numbers::<f64>()).transpose()?;
            if let Some(stray) = stray.into_iter().flatten().find(|x| !is_probability(x)) {
                return Err(error!(Input: "these labels are probabilities, which lie from 0 to 1, but one is {stray}"));
            }
            return Ok(vec![in_rank(labels, dims.len())?.cast(self.wide())?]);
        }
        let (numbers, classes) = (labels.numbers::<f64>()?, dims[self.axis()?].size().unwrap_or(usize::MAX));
        let is_class = |x: f64| x.fract() == 0.0 && (0.0..classes as f64).contains(&x);
        if let Some(stray) = numbers.iter().find(|&&x| !is_class(x) && x != IGNORED as f64) {
            return Err(error!(Input: "the label {stray} is not one of the {} classes", dims[self.axis()?]));
        }
        let share = 1.0 / numbers.iter().filter(|&&x| is_class(x)).count().max(1) as f64;
        let labels = in_rank(labels, dims.len() - 1)?;
        let shares = labels.map(self.wide(), |x: f64| if is_class(x) { share } else { 0.0 })?;
        Ok(vec![labels.map(DType::I64, |x: f64| x.max(0.0))?, shares])
    }

    fn wide(&self) -> DType {
        if self.ty.dtype == DType::F64 { DType::F64 } else { DType::F32 }
    }

    /// The types of the inputs for targets of these element types and ranks.
    pub(super) fn target_types(&self, graph: &Graph, forms: &[(DType, usize)]) -> Result<Vec<Type>> {
        let output = as_input_type(graph, graph.ty(graph.outputs()[self.output].value));
        let ty = |&(dtype, rank): &(DType, usize)| {
            let mut dims = output.dims.clone().unwrap_or_default();
            match self.loss {
                Loss::Custom(_) => dims = vec![Dim::Unknown; rank].into(),
                _ if rank < dims.len() => _ = dims.remove(self.axis()?),
                _ => {}
            }
            Ok(Type::new(dtype, dims))
        };
        forms.iter().map(ty).collect()
    }

    /// What the loss is taken of: the output, or the logits behind it, since those keep a tiny probability exact.
    pub(super) fn source(&self, graph: &Graph) -> Result<ValueId> {
        let mut value = graph.outputs()[self.output].value;
        while let Some(node) = graph.producer(value).map(|id| &graph[id]) {
            let is_squashed = match self.loss {
                Loss::CrossEntropy => Softmax::of(node)
                    .is_some_and(|op| axis_index(op.axis, self.ty.rank().unwrap_or(0)).ok() == self.axis().ok()),
                Loss::BinaryCrossEntropy => Sigmoid::of(node).is_some(),
                _ => false,
            };
            match node.input(0) {
                Some(logits) if is_squashed => return Ok(logits),
                Some(same) if Identity::of(node).is_some() => value = same,
                _ => break,
            }
        }
        Ok(value)
    }

    /// The loss, as a scalar.
    pub(super) fn build<'b>(
        &self,
        source: Expr<'b>,
        outputs: &[(Name, Expr<'b>)],
        targets: &[Expr<'b>],
    ) -> Result<Expr<'b>> {
        let (b, mean) = (source.builder(), |x: Expr<'b>| x.widened().apply(ReduceMean { keep_dims: false }));
        if let Loss::Custom(build) = &self.loss {
            let loss = build(b, outputs, targets.first().copied().unwrap_or(Expr::absent(b)))?;
            ensure!(loss.dtype().is_float(), "the loss must be a float, but is {}", loss.ty());
            return Ok(mean(loss));
        }
        let y = source.widened();
        Ok(match (&self.loss, targets) {
            (Loss::CrossEntropy, targets) => {
                let axis = self.axis()? as i64;
                let logarithms = y.apply(LogSoftmax { axis });
                if let &[labels, shares] = targets {
                    let places = Expr::concat(b, 0, &[y.sizes(0, axis), b.ints(&[1]), y.sizes(axis + 1, i64::MAX)]);
                    let picked = logarithms.apply_with(GatherElements { axis }, &[labels.reshape(&[places])]);
                    -(picked * shares.reshape(&[places])).apply(ReduceSum { keep_dims: false })
                } else {
                    -mean((logarithms * targets[0].shaped_like(y)).sum(&[axis]))
                }
            }
            (Loss::BinaryCrossEntropy, _) => mean(y.apply(Softplus {}) - y * targets[0].shaped_like(y)),
            _ => {
                let difference = y - targets[0].shaped_like(y);
                mean(difference * difference)
            }
        })
    }
}

/// Labels with last axes of size one added or dropped, so that a list serves as a column.
fn in_rank(labels: &Tensor, rank: usize) -> Result<Tensor> {
    let mut shape = labels.shape().to_vec();
    ensure!(shape.iter().skip(rank).all(|&size| size == 1), Input: "expected labels of rank {rank}, got {}", Type::of(labels));
    shape.resize(rank, 1);
    labels.reshaped(&shape)
}

impl fmt::Debug for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::CrossEntropy => "cross_entropy",
            Self::BinaryCrossEntropy => "binary_cross_entropy",
            Self::Mse => "mse",
            Self::Custom(_) => "custom",
        })
    }
}

impl FromStr for Loss {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match &*name.to_lowercase().replace('-', "_") {
            "cross_entropy" => Ok(Self::CrossEntropy),
            "binary_cross_entropy" | "bce" => Ok(Self::BinaryCrossEntropy),
            "mse" => Ok(Self::Mse),
            _ => Err(error!("there is no loss {name:?}; there are cross_entropy, binary_cross_entropy and mse")),
        }
    }
}
