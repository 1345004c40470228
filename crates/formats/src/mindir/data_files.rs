//! The external data files of a MindIR model, which hold its parameters.

use std::collections::BTreeSet;

use porcini_tensor::FileBytes;
use prost::Message;

use super::proto::ModelProto;

pub(crate) fn data_files(file: &FileBytes) -> BTreeSet<String> {
    let graph = ModelProto::decode(file.bytes().clone()).ok().and_then(|model| model.graph);
    let parameters = graph.into_iter().flat_map(|graph| graph.parameter);
    parameters.filter_map(|tensor| Some(tensor.external_data?.location)).collect()
}
