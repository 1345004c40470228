//! Exports that are too large for one file.

use porcini_formats::{Imported, ModelFile, Variant, onnx};
use porcini_ir::Graph;
use porcini_ops::OpRegistry;
use porcini_tensor::{DType, FileBytes, Tensor};

#[test]
fn weights_that_do_not_fit_go_beside_the_file() {
    let (folder, registry, mut graph) = (tempfile::tempdir().unwrap(), OpRegistry::builtin(), Graph::default());
    let numbers = Vec::from_iter((0..5001).map(|i| f64::from(i % 7)));
    let weights = [DType::F32, DType::I4, DType::F64].map(|dtype| Tensor::from_numbers(dtype, &[5001], &numbers));
    for weight in weights.iter().flatten() {
        let value = graph.add_parameter(weight.dtype().name(), weight.clone());
        graph.add_output(weight.dtype().numpy_name(), value);
    }
    let path = folder.path().join("m.onnx");
    let write = |graph| onnx::write_within(&path, Imported { graph, ..Imported::default() }, &registry, 4096).unwrap();
    write(graph.clone());
    write(graph);
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);

    assert!(path.metadata().unwrap().len() < 4096 && folder.path().join("m.onnx.data").is_file());
    let file = ModelFile::with_key(FileBytes::open(&path).unwrap(), Some(&path), None).unwrap();
    let read = file.import(&registry, &Variant::default()).unwrap().graph;
    assert!(read.outputs().iter().map(|output| read.constant(output.value).unwrap()).eq(weights.iter().flatten()));
}
