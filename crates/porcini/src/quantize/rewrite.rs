//! Gives each layer of a graph the precision that a plan has for it, in ONNX's standard forms.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use porcini_ir::{Graph, NodeId, Provenance, Use, ValueId};
use porcini_ops::builtin::{Conv, ConvInteger, DequantizeLinear, DynamicQuantizeLinear, MatMulInteger};
use porcini_ops::{Builder, OpRegistry, Site, one};
use porcini_tensor::{DType, Fingerprint, Result, Tensor};

use super::activations::Placement;
use super::calibrate::Statistics;
use super::grid::{Rounded, Rounding, Sharing};
use super::layers::{self, Kind, Layer, Names};
use super::{LayerPrecision, Mode, Quantisation};
use crate::roles::is_ignored_capture;

/// A longer sum of products of bytes could overflow an `i32` that also holds a bias.
const MAX_INTEGER_DEPTH: usize = 1 << 15;
const MAX_INTEGER_BIAS: f32 = (1 << 30) as f32;

/// With fewer weights to a scale than this, a code of under 8 bits saves little and costs much.
const MIN_COARSE_DEPTH: usize = 32;

/// The same goes for a table with under this share of the weights, such as one of positions.
const MIN_COARSE_TABLE_SHARE: f64 = 0.02;

/// Some weights, the axis of their channels, and the bits and the scales that they are to have.
type Search = (Fingerprint, usize, u8, Sharing);

/// The layers of one graph, and all that is known for quantising them. A plan has a precision for each.
pub(super) struct Quantiser {
    pub(super) settings: Quantisation,
    pub(super) layers: Vec<Layer>,
    pub(super) statistics: Statistics,
    names: Names,
    /// The search for scales is slow, and plans differ in few layers.
    searched: Mutex<HashMap<Search, Arc<Rounded>>>,
    /// The weights that several layers read, which are rounded with none of them in mind.
    shared: HashSet<Fingerprint>,
    fingerprints: Vec<Fingerprint>,
}

impl Quantiser {
    /// `graph` may be changed in ways that keep its answers, and is then the one to [`rewrite`](Self::rewrite).
    pub(super) fn new(graph: &mut Graph, source: &Graph, ops: &OpRegistry, settings: &Quantisation) -> Result<Self> {
        let names = Names::new(source, graph, &settings.skip)?;
        let layers = layers::find(graph, ops, &names, &[])?;
        let (fingerprints, mut seen) =
            (Vec::from_iter(layers.iter().map(|it| it.weight.fingerprint())), HashSet::new());
        let shared = fingerprints.iter().copied().filter(|&fingerprint| !seen.insert(fingerprint)).collect();
        let (statistics, searched) = Default::default();
        Ok(Self { settings: settings.clone(), layers, statistics, names, searched, shared, fingerprints })
    }

    /// The least precision that the settings allow each layer.
    pub(super) fn first_plan(&self) -> Vec<LayerPrecision> {
        let Quantisation { mode, bits, min_weights, min_channels, .. } = self.settings;
        let total: usize = self.layers.iter().map(|layer| layer.weight.len()).sum();
        let precision = |layer: &Layer| {
            let (len, per_channel) = (layer.weight.len(), layer.weight.len() / layer.channels());
            let (multiplies, is_grouped, is_minor) = match &layer.kind {
                Kind::Dense(op) => (!op.transpose_a && per_channel <= MAX_INTEGER_DEPTH, false, false),
                Kind::Conv(op) => (per_channel <= MAX_INTEGER_DEPTH, op.groups > 1, false),
                Kind::Embedding => (false, false, (len as f64) < MIN_COARSE_TABLE_SHARE * total as f64),
            };
            match mode {
                _ if layer.is_skipped || len < min_weights || layer.channels() < min_channels => LayerPrecision::Float,
                Mode::Weights if layer.depth() >= MIN_COARSE_DEPTH && !is_minor => LayerPrecision::Weights(bits),
                // Only the main graph is calibrated.
                Mode::Static if multiplies && layer.path.is_empty() => LayerPrecision::Static,
                // A grouped convolution has too few products to repay quantising its input.
                Mode::Dynamic if multiplies && !is_grouped => LayerPrecision::Dynamic,
                _ => LayerPrecision::Weights(8),
            }
        };
        self.layers.iter().map(precision).collect()
    }

    fn sharing(&self, layer: &Layer, precision: LayerPrecision) -> (u8, Sharing) {
        let Quantisation { mode, per_channel, block_size, .. } = self.settings;
        let bits = if let LayerPrecision::Weights(bits) = precision { bits } else { self.settings.bits };
        // The finest blocks that leave a file 3.5 times smaller at 8 bits, and 6 times at 4.
        let usual_size = match (&layer.kind, bits) {
            (Kind::Conv(_), 5..) => 0,
            (Kind::Conv(_), _) | (_, 5..) => 64,
            _ => 32,
        };
        let sharing = match block_size.unwrap_or(usual_size) {
            _ if !per_channel => Sharing::Layer,
            size if size > 0 && mode == Mode::Weights && layer.depth() >= MIN_COARSE_DEPTH => Sharing::Block(size),
            _ => Sharing::Channel,
        };
        (bits, sharing)
    }

    /// One layer's weights at a precision that is not `Float`. A static layer's input has `x_scale`.
    pub(super) fn round(&self, number: usize, precision: LayerPrecision, x_scale: Option<f32>) -> Result<Arc<Rounded>> {
        let (layer, fingerprint) = (&self.layers[number], self.fingerprints[number]);
        let (bits, sharing) = self.sharing(layer, precision);
        let moments = self.statistics.moments.get(&number).filter(|_| !self.shared.contains(&fingerprint));
        let mut rounding = Rounding { bits, sharing, moments, least_scales: Vec::new() };
        if let Some((x_scale, (_, bias))) = x_scale.zip(layer.bias.as_ref()) {
            // A channel whose weights have withered still has a bias, which engines hold in steps of its scale.
            rounding.least_scales = bias.iter().map(|bias| bias.abs() / MAX_INTEGER_BIAS / x_scale).collect();
            return rounding.apply(layer).map(Arc::new);
        }
        let mut searched = self.searched.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (fingerprint, layer.channel_axis(), bits, sharing);
        let known = searched.get(&key).filter(|known| known.codes.shape() == layer.weight.shape()).cloned();
        let rounded = known.map_or_else(|| rounding.apply(layer).map(Arc::new), Ok)?;
        searched.insert(key, rounded.clone());
        Ok(rounded)
    }

    pub(super) fn placement(&self, graph: &Graph, ops: &OpRegistry, plan: &[LayerPrecision]) -> Placement {
        let own = self.layers.iter().zip(plan).filter(|(layer, _)| layer.path.is_empty());
        let nodes = |is_static: bool| {
            let chosen = own.clone().filter(move |(_, precision)| (**precision == LayerPrecision::Static) == is_static);
            chosen.map(|(layer, _)| layer.node)
        };
        let skipped = graph.nodes().filter(|(_, node)| self.names.skips(node)).map(|(id, _)| id);
        Placement::new(graph, ops, &nodes(true).collect(), &nodes(false).chain(skipped).collect())
    }

    /// Carries a plan out, and says whether that changed anything.
    pub(super) fn rewrite(&self, graph: &mut Graph, ops: &OpRegistry, plan: &[LayerPrecision]) -> Result<bool> {
        let scales = self.placement(graph, ops, plan).insert(graph, ops, &self.statistics.ranges)?;
        let mut made = HashMap::<&[(NodeId, usize)], Made>::new();
        for (number, (layer, &precision)) in self.layers.iter().zip(plan).enumerate() {
            if precision == LayerPrecision::Float {
                continue;
            }
            let x_scale = (precision == LayerPrecision::Static).then(|| scales[&layer.x]);
            let rounded = self.round(number, precision, x_scale)?;
            let graph = layer.path.iter().fold(&mut *graph, |graph, &(id, index)| &mut graph.regions_mut(id)[index]);
            let mut edit = Edit { graph, ops, layer, made: made.entry(&layer.path).or_default() };
            edit.set_bias(&rounded, self.settings.bias_correction, x_scale)?;
            match precision {
                LayerPrecision::Dynamic => edit.multiply_integers(&rounded)?,
                _ => edit.dequantise_weights(&rounded)?,
            }
        }
        tidy(graph, ops)?;
        Ok(!made.is_empty())
    }
}

/// What has been added to one graph, for other layers to share.
#[derive(Default)]
struct Made {
    constants: HashMap<Tensor, ValueId>,
    /// Each `DequantizeLinear` of weights, by its operands, its axis and its block size.
    weights: HashMap<([Tensor; 3], i64, usize), ValueId>,
    /// The results of each value's `DynamicQuantizeLinear`.
    bytes: HashMap<ValueId, Vec<ValueId>>,
}

/// The changes to one layer.
struct Edit<'a> {
    graph: &'a mut Graph,
    ops: &'a OpRegistry,
    layer: &'a Layer,
    made: &'a mut Made,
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

    fn set_bias(&mut self, rounded: &Rounded, corrects: bool, x_scale: Option<f32>) -> Result<()> {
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

    fn dequantise_weights(&mut self, rounded: &Rounded) -> Result<()> {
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

    fn multiply_integers(&mut self, rounded: &Rounded) -> Result<()> {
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
                Kind::Conv(op) => {
                    let Conv { strides, dilations, pads, auto_pad, groups, channels_last } = op.clone();
                    b.apply(ConvInteger { strides, dilations, pads, auto_pad, groups, channels_last }, &operands)
                }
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
fn tidy(graph: &mut Graph, ops: &OpRegistry) -> Result<()> {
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
