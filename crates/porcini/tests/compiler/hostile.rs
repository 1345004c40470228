//! Small graphs with huge sizes, which must not overflow or take memory out of proportion.

use porcini::{DType, ErrorKind, Model, Options, Result, Tensor};

use crate::support::run;

fn load(text: &str) -> Result<Model> {
    Model::from_graph(text.parse().unwrap(), &Options { threads: Some(1), ..Options::default() })
}

#[test]
fn an_operand_past_the_limit_is_refused_before_its_sizes_are_multiplied() {
    let text = "graph(%x: f32[N,2,3,4], %w: f32[2,3,9223372036854775807,3]) {
        %y = ConvTranspose(%x, %w) {strides = [3, 2], dilations = [2, 1], crops = [0, 1, 1, 0]} return %y }";
    assert_eq!(load(text).err().unwrap().kind(), ErrorKind::Limit);
}

#[test]
fn one_factor_is_not_repeated_for_a_huge_axis() {
    let text = "graph(%x: i32[N,16777216]) {
        %factor = const f32[](0.5) %zero = const i8[](1) %y = Requantize(%x, %factor, %zero) return %y }";
    let peak = allocation_counter::measure(|| drop(load(text).unwrap())).bytes_max;
    assert!(peak < 16 << 20, "{peak} bytes");
}

#[test]
fn empty_entries_are_one_group_and_are_not_sorted() {
    let count = 1 << 20;
    let model = load("graph(%x: i64[N,0]) { %a, %b, %c = ArgUnique(%x) return %a, %b, %c }").unwrap();
    let (x, mut outputs) = ([Tensor::zeros(DType::I64, &[count, 0]).unwrap()], Vec::new());
    let peak = allocation_counter::measure(|| outputs = run(&model, &x).unwrap()).bytes_max;
    assert!(peak < 20 * count as u64, "{peak} bytes");
    assert!(Vec::from_iter(outputs.iter().map(|y| y.ints().unwrap())) == [vec![0], vec![0; count], vec![count as i64]]);
}

#[test]
fn an_empty_tensor_is_split_into_only_so_many_pieces() {
    let model = load("graph(%x: f32[0,N]) { %y = SplitToSequence(%x) {axis = 1} return %y }").unwrap();
    let split = |len| run(&model, &[Tensor::zeros(DType::F32, &[0, len]).unwrap()]);
    assert_eq!(split(3).unwrap()[0].shape(), [3]);
    assert_eq!(split(1 << 28).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn a_pool_does_not_visit_its_padding() {
    let text = "graph(%x: i32[1,1,2]) { %y = MaxPool(%x) {kernel = [500000], pads = [499999, 499999]} return %y }";
    let outputs = run(&load(text).unwrap(), &[Tensor::new(&[1, 1, 2], &[9, 4]).unwrap()]).unwrap();
    assert!(outputs[0].ints().unwrap() == [vec![9; 500_000], vec![4]].concat());
}
