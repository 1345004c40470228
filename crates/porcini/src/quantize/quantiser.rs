//! Plans a precision for each layer of a graph, and carries a plan out.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, PoisonError};

use porcini_ir::{Graph, NodeId};
use porcini_ops::OpRegistry;
use porcini_tensor::{Fingerprint, Result};

use super::activations::Placement;
use super::grid::{Rounded, Rounding, Sharing};
use super::layers::{self, Kind, Layer, Names};
use super::rewrite::{Edit, Made, tidy};
use super::statistics::Statistics;
use super::{LayerPrecision, Mode, Quantisation};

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
    /// Of each layer's weights.
    fingerprints: Vec<Fingerprint>,
}

impl Quantiser {
    /// `graph` may be changed in ways that keep its answers, and is then the one to [`rewrite`](Self::rewrite).
    pub(super) fn new(graph: &mut Graph, source: &Graph, ops: &OpRegistry, settings: &Quantisation) -> Result<Self> {
        let names = Names::new(source, graph, &settings.skip)?;
        let layers = layers::find(graph, ops, &names, &[])?;
        let fingerprints: Vec<_> = layers.iter().map(|layer| layer.weight.fingerprint()).collect();
        let mut seen = HashSet::new();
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
