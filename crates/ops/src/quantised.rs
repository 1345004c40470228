//! Reads the constant parameters of quantised values, for the passes and the kernels that go by them.

use porcini_ir::{Graph, Node, ValueId};
use porcini_tensor::{DType, Result, Tensor};

use crate::builtin::{DequantizeLinear, QuantizeLinear};
use crate::{Op, axis_index};

/// The `f32` numbers that bytes with one scale and one zero point stand for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Grid {
    /// The size of a step, which is positive.
    pub scale: f32,
    /// The integer that stands for zero.
    pub zero: i32,
    /// `i8` or `u8`.
    pub dtype: DType,
}

impl Grid {
    /// The grid that a [`QuantizeLinear`] or a [`DequantizeLinear`] converts to or from, if it is constant.
    pub fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let [real, dtype] = match &*node.op {
            QuantizeLinear::NAME => [node.input(0)?, node.outputs[0]],
            DequantizeLinear::NAME => [node.outputs[0], node.input(0)?],
            _ => return None,
        }
        .map(|value| graph.ty(value).dtype);
        let only =
            |value, dtype| graph.constant(value).filter(|x| x.len() == 1 && x.dtype() == dtype)?.item::<f64>().ok();
        let (scale, zero) =
            (only(node.input(1)?, DType::F32)? as f32, node.input(2).map_or(Some(0.0), |zero| only(zero, dtype))?);
        let fits = real == DType::F32 && matches!(dtype, DType::I8 | DType::U8) && (1e-30..1e30).contains(&scale);
        fits.then_some(Self { scale, zero: zero as i32, dtype })
    }

    /// The bytes that a value was dequantised from, and their grid.
    pub fn behind(graph: &Graph, value: ValueId) -> Option<(ValueId, Self)> {
        let node = Some(&graph[graph.producer(value)?]).filter(|node| *node.op == *DequantizeLinear::NAME)?;
        Some((node.input(0)?, Self::of(graph, node)?))
    }

    /// The lowest and the highest integer.
    pub fn bounds(self) -> [i32; 2] {
        if self.dtype == DType::I8 { [-128, 127] } else { [0, 255] }
    }

    /// The integer nearest to a number.
    pub fn nearest(self, x: f32) -> i32 {
        let [low, high] = self.bounds();
        (((x / self.scale).round_ties_even() + self.zero as f32) as i32).clamp(low, high)
    }
}

/// Constant weights of at most a byte each, which a [`DequantizeLinear`] widens to `f32`.
#[derive(Clone, Copy, Debug)]
pub struct NarrowWeights<'g> {
    /// The integers.
    pub codes: &'g Tensor,
    /// The scales, in `f32`.
    pub scales: &'g Tensor,
    /// As many zero points, or none.
    pub zeros: Option<&'g Tensor>,
    /// The axis along which they vary, unless there is one for all.
    pub axis: Option<usize>,
    /// The neighbours along that axis that share a scale, if the scales vary along the other axes too.
    pub block: Option<usize>,
}

impl<'g> NarrowWeights<'g> {
    /// The weights that a value is computed from.
    pub fn behind(graph: &'g Graph, value: ValueId) -> Option<Self> {
        let node = &graph[graph.producer(value)?];
        let op = DequantizeLinear::of(node).filter(|op| op.to == DType::F32)?;
        let (codes, scales) = (graph.constant(node.input(0)?)?, graph.constant(node.input(1)?)?);
        let zeros = node.input(2).map_or(Some(None), |zeros| graph.constant(zeros).map(Some))?;
        let axis = if scales.len() == 1 { None } else { Some(axis_index(op.axis, codes.rank()).ok()?) };
        let block = axis.and(Some(op.block_size)).filter(|&block| block > 0);
        let mut blocked = codes.shape().to_vec();
        let fits_shape = match (axis, block) {
            (Some(axis), Some(block)) => {
                blocked[axis] = blocked[axis].div_ceil(block);
                scales.shape() == blocked
            }
            (axis, _) => axis.is_none_or(|axis| scales.shape() == [blocked[axis]]),
        };
        let fits_types = codes.dtype().is_int() && codes.dtype().size() == 1 && scales.dtype() == DType::F32;
        let fits =
            fits_shape && fits_types && !codes.is_empty() && zeros.is_none_or(|zeros| zeros.len() == scales.len());
        fits.then_some(Self { codes, scales, zeros, axis, block })
    }

    /// What to add to a code to make it unsigned.
    pub fn lift(&self) -> u8 {
        self.codes.dtype().int_range().map_or(0, |range| range.start().unsigned_abs() as u8)
    }

    /// Gives the code at each position, made unsigned.
    pub fn unsigned_codes(&self) -> impl Fn(usize) -> u8 + Sync + use<'g> {
        let (bytes, lift, mask) = (self.codes.bytes(), self.lift(), u8::MAX >> (8 - self.codes.dtype().bits()));
        move |at| (bytes[at] ^ lift) & mask
    }

    /// Each scale, with the unsigned code that stands for zero.
    pub fn parameters(&self) -> Result<Vec<[f32; 2]>> {
        let (zeros, lift) = (self.zeros.map(Tensor::numbers::<f64>).transpose()?, f32::from(self.lift()));
        let zero = |index: usize| zeros.as_ref().map_or(0.0, |zeros| zeros[index] as f32) + lift;
        Ok(self.scales.values::<f32>()?.iter().enumerate().map(|(index, &scale)| [scale, zero(index)]).collect())
    }

    /// The floats that they stand for.
    pub fn widened(&self) -> Result<Tensor> {
        let (shape, parameters, code) = (self.codes.shape(), self.parameters()?, self.unsigned_codes());
        let (len, inner) =
            self.axis.map_or((1, self.codes.len()), |axis| (shape[axis], shape[axis + 1..].iter().product()));
        let mut floats = Tensor::zeros(DType::F32, shape)?;
        for (line, floats) in floats.make_mut()?.as_chunks_mut().0.chunks_exact_mut(inner).enumerate() {
            let (first, step) = match self.block {
                Some(block) => ((line / len * len.div_ceil(block) + line % len / block) * inner, 1),
                None => (line % len, 0),
            };
            for (index, float) in floats.iter_mut().enumerate() {
                let [scale, zero] = parameters[first + index * step];
                *float = ((f32::from(code(line * inner + index)) - zero) * scale).to_ne_bytes();
            }
        }
        self.codes.release_pages();
        Ok(floats)
    }
}
