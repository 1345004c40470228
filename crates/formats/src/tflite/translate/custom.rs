//! Custom operators: users' own, and those that published models commonly have.

use porcini_ops::{OpRegistry, SourceNode};

use super::super::schema::Code;
use super::Translate;
use super::indexing::padded_to;
use super::prelude::*;

pub(super) const TABLE: Table =
    &[("Convolution2DTransposeBias", conv_transpose), ("TFLite_Detection_PostProcess", detections)];

/// How import rules name this format.
const FORMAT: &str = "tflite";

/// An import rule for any operator, or else a user's operator with a custom one's name.
pub(super) fn users(registry: &OpRegistry, code: Code) -> Option<Translate> {
    let is_users = code.is_custom && registry.get(code.name).is_ok_and(|def| !def.is_builtin());
    let as_it_is: Translate = |n| Ok(n.b.call(n.operator.code.name, n.attrs()?, &n.inputs, Vec::new()));
    registry.import(FORMAT, code.name).map(|_| by_rule as Translate).or(is_users.then_some(as_it_is))
}

fn by_rule<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let (Code { name, version, .. }, output_count) = (n.operator.code, n.operator.outputs.len());
    let rule = n.b.registry().import(FORMAT, name).expect("it was chosen for having a rule");
    let (op, inputs) = (name.to_owned(), n.inputs.clone());
    rule(&SourceNode { builder: n.b, op, version: version.into(), inputs, attrs: n.attrs()?, output_count })
}

/// MediaPipe's. Its options are a C structure: the padding, and the strides across and down.
fn conv_transpose<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let fields =
        n.operator.custom_options.bytes().as_chunks().0.iter().take(3).map(|&field| u32::from_le_bytes(field) as usize);
    let [padding @ (1 | 2), across, down] = Vec::from_iter(fields)[..] else { bail!("its options are damaged") };
    let padding = if padding == 1 { Padding::Same } else { Padding::Valid };
    let window = Sliding { strides: vec![down, across], padding, ..Sliding::default() };
    one(window.conv_transpose([n.real(0), n.weight(1), n.weight(2)], 1, Expr::absent(n.b))?)
}

/// Decodes an SSD's boxes and thins them out. It gives their corners, classes and scores, and how many there are.
fn detections<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let attrs = n.attrs()?;
    let (number, count) = (|name| attrs.read::<f64>(name), |name| attrs.read::<usize>(name).map(|count| count as i64));
    let floats = |list: &[f64]| Tensor::from_numbers(DType::F32, &[list.len()], list).map(|list| n.b.constant(list));
    let scales = floats(&[number("y_scale")?, number("x_scale")?, number("h_scale")?, number("w_scale")?])?;
    let (offsets, anchors) = (n.real(0).squeeze(&[0]).slice(1, 0, 4) / scales, n.real(2));
    let centres = offsets.slice(1, 0, 2) * anchors.slice(1, 2, 4) + anchors.slice(1, 0, 2);
    let halves = offsets.slice(1, 2, 4).exp() * 0.5 * anchors.slice(1, 2, 4);
    let boxes = Expr::concat(n.b, 1, &[centres - halves, centres + halves]);

    // Any background class comes first.
    let (scores, most) =
        (n.real(1).squeeze(&[0]).slice(1, -count("num_classes")?, END), n.b.ints(&[count("max_detections")?]));
    let limits = [number("nms_iou_threshold")?, (number("nms_score_threshold")? as f32).next_down().into()]
        .map(|limit| scores.like(limit));
    let suppress = |scores: Expr<'b>, most| {
        let operands = [boxes.unsqueeze(&[0]), scores.transpose([1, 0]).unsqueeze(&[0]), most, limits[0], limits[1]];
        n.b.apply(NonMaxSuppression {}, &operands)
    };
    let (kept, classes) = if attrs.read::<Option<bool>>("use_regular_nms")?.unwrap_or(false) {
        let taken = suppress(scores, n.b.ints(&[attrs.read::<Option<i64>>("detections_per_class")?.unwrap_or(100)]));
        let own = gather_nd(scores, stack([taken.at(1, 2), taken.at(1, 1)], 1));
        let best = taken.gather(0, own.apply_with(ArgTopK { axis: 0, smallest: false }, &[most.min(own.size(0))]));
        (best.at(1, 2), best.at(1, 1))
    } else {
        ensure!(count("max_classes_per_detection")? == 1, Unsupported: "a detection may have only one class");
        let kept = suppress(scores.largest(&[1]), most).at(1, 2);
        (kept, scores.gather(0, kept).apply(ArgMax { axis: 1, keep_dims: false, smallest: false, last: false }))
    };
    let found = [boxes.gather(0, kept), classes.cast(DType::F32), gather_nd(scores, stack([kept, classes], 1))];
    found.into_iter().map(|list| Ok(padded_to(list, 0, most)?.unsqueeze(&[0]))).chain([Ok(kept.size(0))]).collect()
}
