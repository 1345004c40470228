//! Values that are another value's elements at some strides. A chain of transposes, slices, broadcasts and reshapes
//! is one view, which costs at most one copy.

use porcini_ir::{Dim, Dims, Graph, Node, Type, ValueId};
use porcini_ops::builtin::{Expand, Gather, Slice, Transpose};
use porcini_ops::{Kind, Op, OpRegistry, axis_index, operand_type};

/// Element `[i, j, ...]` is element `offset + i * strides[0] + j * strides[1] + ...` of `base`.
#[derive(Clone, Debug)]
pub(crate) struct View {
    pub(crate) base: ValueId,
    pub(crate) offset: Dim,
    pub(crate) dims: Dims,
    /// `None` when the elements follow one another in row-major order.
    strides: Option<Dims>,
}

fn row_major(dims: &[Dim]) -> Dims {
    (0..dims.len()).map(|axis| Dim::product(&dims[axis + 1..])).collect()
}

impl View {
    /// A value as it is stored. Its rank must be known.
    pub(crate) fn whole(graph: &Graph, value: ValueId) -> Self {
        Self {
            base: value,
            offset: Dim::Known(0),
            dims: graph.ty(value).dims.clone().unwrap_or_default(),
            strides: None,
        }
    }

    /// A node's result as a view, given that of its first operand.
    pub(crate) fn through(&self, graph: &Graph, ops: &OpRegistry, node: &Node) -> Option<Self> {
        let dims = graph.ty(*node.outputs.first()?).dims.clone()?;
        if ops.kind(node) == Kind::Reshape {
            return self.reshaped(&dims).or_else(|| Self::whole(graph, node.input(0)?).reshaped(&dims));
        }
        let (mut offset, mut strides) = (self.offset.clone(), Dims::new());
        match &*node.op {
            Transpose::NAME => strides = Transpose::of(node)?.reorder(&self.strides()),
            Expand::NAME => {
                strides.resize(dims.len() - self.dims.len(), Dim::Known(0));
                for ((own, stride), dim) in self.dims.iter().zip(self.strides()).zip(&dims[strides.len()..]) {
                    let varies = (own - &Dim::Known(1)).at_least(&Dim::Known(0)).at_most(&Dim::Known(1));
                    strides.push(if own == dim { stride } else { &stride * &varies });
                }
            }
            Slice::NAME => {
                let operands: Vec<Option<Type>> = (0..5).map(|index| operand_type(graph, ops, node, index)).collect();
                let spans = Slice::spans(&operands.iter().map(Option::as_ref).collect::<Vec<_>>()).ok()??;
                for (span, stride) in spans.iter().zip(self.strides()) {
                    offset = &offset + &(&span.start * &stride);
                    strides.push(if span.len.is(1) { Dim::Known(0) } else { &stride * &span.step.into() });
                }
            }
            Gather::NAME => {
                let axis = axis_index(Gather::of(node)?.axis, self.dims.len()).ok()?;
                let index = graph.constant(node.input(1)?).filter(|index| index.rank() == 0)?.item::<i128>().ok()?;
                // An index that might be out of range is left to the kernel, which checks it.
                let index = axis_index(index.try_into().ok()?, self.dims[axis].size()?).ok()?;
                strides = self.strides();
                offset = &offset + &(&strides.remove(axis) * &index.into());
            }
            _ => return None,
        }
        Self { base: self.base, offset, dims, strides: None }.with_strides(strides)
    }

    /// The first entry along an axis.
    pub(crate) fn without_axis(mut self, axis: usize) -> Option<Self> {
        let mut strides = self.strides();
        self.dims.remove(axis);
        strides.remove(axis);
        self.with_strides(strides)
    }

    /// Whether the elements follow one another in row-major order.
    pub(crate) fn is_dense(&self) -> bool {
        self.strides.is_none()
    }

    pub(crate) fn strides(&self) -> Dims {
        self.strides.clone().unwrap_or_else(|| row_major(&self.dims))
    }

    /// Whether each step is forward, and the last axis is contiguous.
    pub(crate) fn has_dense_rows(&self) -> bool {
        let strides = self.strides();
        let is_contiguous = strides.last().zip(self.dims.last()).is_none_or(|(stride, dim)| stride.is(1) || dim.is(1));
        is_contiguous && self.steps_forward()
    }

    pub(crate) fn steps_forward(&self) -> bool {
        self.strides().iter().all(|stride| stride.bounds().0 >= 0)
    }

    /// The distance between rows, if all axes but the last make one even sequence of dense rows.
    pub(crate) fn row_pitch(&self) -> Option<Dim> {
        let (width, batch) = self.dims.split_last().filter(|_| self.has_dense_rows())?;
        Some(self.reshaped(&[Dim::product(batch), width.clone()])?.strides().swap_remove(0))
    }

    fn with_strides(self, strides: Dims) -> Option<Self> {
        (self.offset != Dim::Unknown && !strides.contains(&Dim::Unknown)).then_some(())?;
        let is_dense =
            self.dims.iter().zip(&strides).zip(row_major(&self.dims)).all(|((dim, a), b)| dim.is(1) || *a == b);
        Some(Self { strides: (!is_dense).then_some(strides), ..self })
    }

    /// The same elements under other sizes, if no new axis straddles a jump in memory.
    pub(crate) fn reshaped(&self, dims: &[Dim]) -> Option<Self> {
        let reshaped = Self { base: self.base, offset: self.offset.clone(), dims: dims.into(), strides: None };
        let Some(strides) = &self.strides else { return Some(reshaped) };
        // Stretches that step evenly, outermost first, as (length, stride).
        let mut runs: Vec<(Dim, Dim)> = Vec::new();
        for (dim, stride) in self.dims.iter().zip(strides).filter(|(dim, _)| !dim.is(1)) {
            match runs.last_mut() {
                Some(outer) if outer.1 == dim * stride => *outer = (&outer.0 * dim, stride.clone()),
                _ => runs.push((dim.clone(), stride.clone())),
            }
        }
        let (mut new_strides, mut covered) = (Dims::from_elem(Dim::Known(0), dims.len()), Dim::Known(1));
        for (dim, new_stride) in dims.iter().zip(&mut new_strides).rev().filter(|(dim, _)| !dim.is(1)) {
            let (len, stride) = runs.last()?;
            (*new_stride, covered) = (stride * &covered, &covered * dim);
            if covered.equals(len) == Some(true) {
                runs.pop();
                covered = Dim::Known(1);
            }
        }
        runs.is_empty().then(|| reshaped.with_strides(new_strides))?
    }
}
