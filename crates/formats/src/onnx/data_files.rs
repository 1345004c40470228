//! The external data files of an ONNX model.

use std::collections::BTreeSet;

use porcini_tensor::FileBytes;

use super::proto::{AttributeProto, SparseTensorProto, TensorProto};

pub(crate) fn data_files(file: &FileBytes) -> BTreeSet<String> {
    let Ok(model) = super::decode(file) else { return BTreeSet::new() };
    let (mut graphs, mut tensors) = (Vec::from_iter(&model.graph), Vec::<&TensorProto>::new());
    let mut attributes = Vec::<&AttributeProto>::new();
    for function in &model.functions {
        attributes.extend(function.node.iter().flat_map(|node| &node.attribute).chain(&function.defaults));
    }
    while !(graphs.is_empty() && attributes.is_empty()) {
        for graph in graphs.drain(..) {
            tensors.extend(graph.initializer.iter().chain(graph.sparse_initializer.iter().flat_map(parts)));
            attributes.extend(graph.node.iter().flat_map(|node| &node.attribute));
        }
        for attribute in attributes.drain(..) {
            tensors.extend(attribute.t.as_deref());
            tensors.extend(attribute.sparse_tensor.as_deref().into_iter().flat_map(parts));
            graphs.extend(attribute.g.as_deref());
        }
    }
    let entries = tensors.into_iter().filter(|tensor| tensor.is_external).flat_map(|tensor| &tensor.external_data);
    entries.filter(|entry| entry.key == "location").map(|entry| entry.value.clone()).collect()
}

fn parts(sparse: &SparseTensorProto) -> [&TensorProto; 2] {
    [&sparse.values, &sparse.indices]
}
