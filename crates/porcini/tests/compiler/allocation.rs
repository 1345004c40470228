//! A run on sizes that the model has met allocates its outputs and nothing else.

use porcini::{DType, Model, Options, Precision, Tensor};

use crate::support::{inputs, named, parse};

const NETWORK: &str = "
graph(%x: f32[N,16,12,12], %q: f32[N,2,M,16]) {
  %filter = const f32[16,1,1,1](1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0)
  %weight = const f32[16,1](1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0)
  %c = Conv(%x, %filter) {groups = 16, pads = [1, 1, 1, 1]}
  %r = Relu(%c)
  %m = ReduceMean(%r) {axes = i64[2](2, 3)}
  %a = Attention(%q, %q, %q) {scale = 0.25}
  %n = LayerNormalization(%a)
  %d = MatMul(%n, %weight)
  %t = ReduceSum(%m) {axes = i64[1](1)}
  %s = Add(%d, %t)
  %y = Softmax(%s) {axis = 2}
  return %y
}";

#[test]
fn a_known_shape_allocates_only_its_outputs() {
    let graph = parse(NETWORK);
    let inputs = inputs(&graph, [3, 40], 0);
    let needed = allocation_counter::measure(|| drop(Tensor::zeros(DType::F32, &[3, 2, 40, 1])));
    for precision in [Precision::F32, Precision::Fast] {
        let model = Model::from_graph(graph.clone(), &Options { precision, ..Options::default() }).unwrap();
        let inputs = named(&model, &inputs);
        model.run(&inputs).unwrap();
        let made = allocation_counter::measure(|| drop(model.run(&inputs).unwrap()));
        assert_eq!(made.count_total, needed.count_total);
    }
}

#[test]
fn a_large_output_takes_the_memory_of_one_that_was_dropped() {
    let graph = parse("graph(%x: f32[N,M]) {\n  %y = Neg(%x)\n  return %y\n}");
    let model = Model::from_graph(graph.clone(), &Options::default()).unwrap();
    let [first, second] = [0, 1].map(|seed| inputs(&graph, [100, 100], seed));
    let run = |inputs| model.run(&named(&model, inputs)).unwrap();
    let held = run(&first);
    drop(run(&second));
    assert!(allocation_counter::measure(|| drop(run(&second))).bytes_total < 1000);
    let negated = Vec::from_iter(first[0].values::<f32>().unwrap().iter().map(|x| -x));
    assert_eq!(*held.into_iter().next().unwrap().1.values::<f32>().unwrap(), *negated);
}
