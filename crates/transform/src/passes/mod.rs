//! The built-in passes. They enter the registry by the same door as anyone else's.

mod affine;
mod canonicalise;
pub(crate) mod cleanup;
pub(crate) mod const_inputs;
pub(crate) mod fold;
mod inline;
pub(crate) mod layout;
mod projections;
mod prune;
pub(crate) mod quantised;
mod recognise;
pub(crate) mod simplify;
mod sink;
pub(crate) mod transposes;
pub(crate) mod widen;

use porcini_ir::Graph;
use porcini_ops::OpRegistry;
use porcini_ops::builtin::{BatchNormalization, Tile};

use crate::{PassDef, Rewriter, Rule};

/// The order of the built-in passes. Folding recurs because rewrites leave new constants and shape arithmetic.
pub(crate) const PIPELINE: &[&str] = &[
    "dce",
    "canonicalise",
    "split-batch-norm",
    "fold",
    "cse",
    "simplify",
    "recognise-activations",
    "recognise-norms",
    "recognise-softmax",
    "fold-batch-norm",
    "recognise-attention",
    "prune-rows",
    "merge-projections",
    "transposes",
    "fold",
    "simplify",
    "const-inputs-to-attrs",
    "cse",
    "dce",
];

/// The passes that make one operator of several, and the one that only prepares for that.
pub(crate) const FUSIONS: &[&str] = &[
    "split-batch-norm",
    "recognise-activations",
    "recognise-norms",
    "recognise-softmax",
    "fold-batch-norm",
    "recognise-attention",
    "merge-projections",
];

pub(crate) fn defs() -> Vec<PassDef> {
    let rules =
        |rules: &'static [Rule]| move |graph: &mut Graph, ops: &OpRegistry| Rewriter::new(graph, ops).apply(rules);
    vec![
        PassDef::new("prune-rows", "Computes only the rows that a later slice reads.", prune::prune_rows),
        PassDef::new(
            "merge-projections",
            "Makes one dense layer of those for queries, keys and values.",
            rules(projections::RULES),
        ),
        PassDef::new(
            "recognise-softmax",
            "Finds softmax and log-softmax where they are written out.",
            rules(recognise::softmax::RULES),
        ),
        PassDef::new("dce", "Removes nodes and constants that nothing reads.", cleanup::remove_dead_code),
        PassDef::new("cse", "Merges nodes that compute the same thing.", cleanup::merge_common_subexpressions),
        PassDef::new("canonicalise", "Writes Tile as a broadcast.", rules(&[canonicalise::expand::<Tile>])),
        PassDef::new(
            "split-batch-norm",
            "Writes BatchNorm as a scale and a shift.",
            rules(&[canonicalise::expand::<BatchNormalization>]),
        ),
        PassDef::new("fold", "Works out constants, shape arithmetic and branches that are decided.", fold::fold),
        PassDef::new(
            "const-inputs-to-attrs",
            "Turns constant inputs into attributes, where their operator declares it.",
            const_inputs::to_attrs,
        ),
        PassDef::new(
            "simplify",
            "Removes steps that do nothing, and merges reshapes and pads.",
            rules(simplify::RULES),
        ),
        PassDef::new("transposes", "Merges transposes, and moves them to where they cancel.", rules(transposes::RULES)),
        PassDef::new(
            "fold-batch-norm",
            "Folds BatchNorm, and other scales and shifts by channel, into the weights before them.",
            rules(affine::RULES),
        ),
        PassDef::new(
            "recognise-activations",
            "Finds GELU, SiLU and hard swish, however they are spelled.",
            rules(recognise::activation::RULES),
        ),
        PassDef::new(
            "recognise-norms",
            "Finds LayerNorm, RMSNorm and GroupNorm, however they are spelled.",
            rules(recognise::norm::RULES),
        ),
        PassDef::new(
            "recognise-attention",
            "Finds attention, with its scales and masks.",
            rules(recognise::attention::RULES),
        ),
    ]
}
