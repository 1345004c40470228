//! MindSpore Lite's names for its fusions.

use crate::note;

/// Each of our passes that does the work of some of Lite's fusions.
const TWINS: &[(&str, &[&str])] = &[
    ("fold-batch-norm", &["ConvBatchNormFusion", "ConvScaleFusion", "MatMulScaleFusion", "MatMulMulFusion"]),
    ("split-batch-norm", &["BatchNormToScaleFusion"]),
    ("recognise-activations", &["OnnxGeLUFusion", "TfGeLUFusion", "SigmoidMulFusion", "HardSwishFusion"]),
    ("recognise-norms", &["OnnxLayerNormFusion", "OnnxLayerNormFusion2", "TfNormFusion", "GroupNormFusion"]),
    ("recognise-attention", &["MultiHeadAttentionFusion"]),
    ("simplify", &["ReshapeReshapeFusion", "ConvPadFusion"]),
    ("transposes", &["TransposeFusion"]),
];

/// The passes that `fusion_blacklists` switches off. A name that is not a fusion's is taken for one of our own.
pub fn blacklisted_passes(names: Vec<String>) -> impl Iterator<Item = String> {
    names.into_iter().filter_map(|name| {
        let twin = TWINS.iter().find(|(_, fusions)| fusions.iter().any(|fusion| fusion.eq_ignore_ascii_case(&name)));
        match twin {
            Some((pass, _)) => note(&format!("note: {name} switches off the pass {pass}")),
            None if name.to_lowercase().trim_end_matches(char::is_numeric).ends_with("fusion") => {
                note(&format!("warning: no pass does the work of {name}, so it switches nothing off"));
            }
            None => return Some(name),
        }
        twin.map(|(pass, _)| pass.to_string())
    })
}
