//! Writes a layer's rounded weights into its graph, in ONNX's standard forms.

use std::collections::HashMap;

use porcini_ir::{Graph, Provenance, Use, ValueId};
use porcini_ops::builtin::{ConvInteger, DequantizeLinear, DynamicQuantizeLinear, MatMulInteger};
use porcini_ops::{Builder, OpRegistry, Site, one};
use porcini_tensor::{DType, Result, Tensor};

use super::grid::Rounded;
use super::layers::{Kind, Layer};
use crate::roles::is_ignored_capture;

/// What has been added to one graph, for other layers to share.
#[derive(Default)]
pub(super) struct Made {
    constants: HashMap<Tensor, ValueId>,
    /// Each `DequantizeLinear` of weights, by its operands, its axis and its block size.
    weights: HashMap<([Tensor; 3], i64, usize), ValueId>,
    /// The results of each value's `DynamicQuantizeLinear`.
    bytes: HashMap<ValueId, Vec<ValueId>>,
}

/// The changes to one layer.
pub(super) struct Edit<'a> {
    pub(super) graph: &'a mut Graph,
    pub(super) ops: &'a OpRegistry,
    pub(super) layer: &'a Layer,
    pub(super) made: &'a mut Made,
}

impl Edit<'_> {
    fn constant(&mut self, tensor: &Tensor) -> ValueId {
        *self.made.constants.entry(tensor.clone()).or_insert_with(|| self.graph.add_constant(tensor.clone()))
    }

    fn site(&self, part: &str) -> Site {
        Site { before: Some(self.layer.node), provenance: Provenance::named(format!("{}.{part}", self.layer.name)) }
    }

    fn dequantised(&mut self, part: &str, op: DequantizeLinear, operands: &[ValueId]) -> Result<ValueId> {
        let (operands, site) = (Vec::from_iter(operands.iter().copied().map(Some)), self.site(part));
        Ok(Builder::edit(self.graph, self.ops, site, |b| one(b.apply(op, &b.exprs(&operands))))?[0])
    }

    /// Takes the weights' drift off the bias if it `corrects`, and makes a static layer's bias integers.
    pub(super) fn set_bias(&mut self, rounded: &Rounded, corrects: bool, x_scale: Option<f32>) -> Result<()> {
        let Some((at, bias)) = &self.layer.bias else { return Ok(()) };
        let corrected =
            bias.iter().zip(&rounded.drift).map(|(bias, drift)| if corrects { bias - drift } else { *bias });
        let corrected: Vec<f32> = corrected.collect();
        let (shape, old) = ([bias.len()], self.graph[at.node].input(at.index));
        // ONNX has a bias within a convolution, and within a product of two matrices.
        let is_within = at.node == self.layer.node || self.graph.ty(self.layer.x).rank() == Some(2);
        let new = match x_scale.filter(|_| is_within) {
            _ if old.is_none() && corrected == *bias => return Ok(()),
            Some(x_scale) => {
                let scales: Vec<f32> = rounded.scales.values::<f32>()?.iter().map(|scale| scale * x_scale).collect();
                let codes = corrected.iter().zip(scales.iter().cycle()).map(|(bias, scale)| (bias / scale).round());
                let codes = Tensor::new(&shape, &Vec::from_iter(codes.map(|code| code as i32)))?;
                let op = DequantizeLinear { to: DType::F32, axis: 0, block_size: 0 };
                let operands = [codes, Tensor::new(rounded.scales.shape(), &scales)?].map(|it| self.constant(&it));
                self.dequantised("bias", op, &operands)?
            }
            None if corrected == *bias => return Ok(()),
            None => {
                let name = format!("{}.corrected_bias", self.layer.name);
                self.graph.add_parameter(name, Tensor::new(&shape, &corrected)?)
            }
        };
        self.graph.set_input(at.node, at.index, Some(new));
        Ok(())
    }

    pub(super) fn dequantise_weights(&mut self, rounded: &Rounded) -> Result<()> {
        let Rounded { codes, scales, zero_points, op, .. } = rounded;
        let key = ([codes.clone(), scales.clone(), zero_points.clone()], op.axis, op.block_size);
        let weight = match self.made.weights.get(&key) {
            Some(&known) => known,
            None => {
                // As parameters they are never merged with their equals, which ONNX Runtime can trip over.
                let [codes, zero_points] = [("codes", codes), ("zero_points", zero_points)].map(|(part, tensor)| {
                    self.graph.add_parameter(format!("{}.{part}", self.layer.name), tensor.clone())
                });
                let scales = self.constant(scales);
                self.dequantised("weight", op.clone(), &[codes, scales, zero_points])?
            }
        };
        self.made.weights.insert(key, weight);
        self.graph.set_input(self.layer.node, self.layer.weight_index(), Some(weight));
        Ok(())
    }

    pub(super) fn multiply_integers(&mut self, rounded: &Rounded) -> Result<()> {
        let (layer, node) = (self.layer, self.graph[self.layer.node].clone());
        let x = node.input(0).expect("a layer has an input");
        if !self.made.bytes.contains_key(&x) {
            let site = self.site("bytes");
            let parts = Builder::edit(self.graph, self.ops, site, |b| {
                Ok(b.apply_all(DynamicQuantizeLinear {}, &[b.expr(x)], Vec::new()))
            })?;
            self.made.bytes.insert(x, parts);
        }
        let (codes, spatial_axes) = match &layer.kind {
            Kind::Dense(op) if op.transpose_b => (rounded.codes.permuted(&[1, 0])?, 0),
            Kind::Conv(op) if !op.channels_last => (rounded.codes.clone(), rounded.codes.rank() - 2),
            _ => (rounded.codes.clone(), 0),
        };
        let by_channel = |list: &Tensor| list.reshaped(&[vec![list.len()], vec![1; spatial_axes]].concat());
        let (codes, scales) = (self.constant(&codes), self.constant(&by_channel(&rounded.scales)?));
        let site = Site { before: Some(layer.node), provenance: node.provenance.clone() };
        let y = Builder::edit(self.graph, self.ops, site, |b| {
            let [bytes, x_scale, zero_point] = [0, 1, 2].map(|part| b.expr(self.made.bytes[&x][part]));
            let operands = [bytes, b.expr(codes), zero_point];
            let sums = match &layer.kind {
                Kind::Conv(op) => b.apply(ConvInteger::from(op.clone()), &operands),
                _ => b.apply(MatMulInteger {}, &operands),
            };
            let y = sums.cast(DType::F32) * (x_scale * b.expr(scales));
            let Some(bias) = b.expr(node.input(2)).given() else { return one(y) };
            one(match bias.ty().as_constant() {
                Some(tensor) => y + b.constant(by_channel(tensor)?),
                None => y + bias.unsqueeze(&Vec::from_iter(1..=spatial_axes as i64)),
            })
        })?;
        self.graph.replace_uses(node.outputs[0], y[0]);
        self.graph.remove(layer.node);
        Ok(())
    }
}

/// Unseals a graph, and drops the float weights. That goes for captures too, as a region has copies of its own.
pub(super) fn tidy(graph: &mut Graph, ops: &OpRegistry) -> Result<()> {
    ops.unseal(graph);
    for id in graph.node_ids() {
        for index in 0..graph[id].inputs.len() {
            let is_float = |x| graph.is_literal(x) && graph.ty(x).dtype.is_float();
            if graph[id].input(index).is_some_and(is_float) && is_ignored_capture(graph, Use { node: id, index }) {
                let nothing = graph.add_constant(Tensor::zeros(DType::F32, &[])?);
                graph.set_input(id, index, Some(nothing));
            }
        }
        graph.regions_mut(id).iter_mut().try_for_each(|region| tidy(region, ops))?;
    }
    for value in Vec::from_iter(graph.values()) {
        graph.remove_unused_constant(value);
    }
    Ok(())
}
