//! The operators' own cases drive the checks of their gradient rules.

use porcini::ir::Graph;
use porcini::{ErrorKind, GradientOf, Isa, Model, Tensor};

use crate::operators::{Case, cases};
use crate::support::*;

/// The operators whose cases have no gradient yet.
const WITHOUT_RULES: &[&str] = &[
    "ConvWeightGradient",
    "MaxPoolGradient",
    "ReduceProd",
    "Range",
    "Pad",
    "ScatterElements",
    "ScatterND",
    "Det",
    "Sample",
    "RoiPool",
    "DFT",
    "CumProd",
    "LogCumSumExp",
    "ResizeAxis",
    "DequantizeBitField",
    "RNN",
    "GRU",
    "LSTM",
    "If",
    "Loop",
    "TreeEnsemble",
];

fn takes_and_gives_floats(case: &Case) -> bool {
    let graph = parse(&case.text);
    graph.inputs().iter().any(|&x| graph.ty(x).dtype.is_float())
        && graph.outputs().iter().any(|y| graph.ty(y.value).dtype.is_float())
}

fn differentiable() -> impl Iterator<Item = Case> {
    cases().filter(|case| !WITHOUT_RULES.contains(&case.op)).filter(takes_and_gives_floats)
}

/// Inputs that lie in the operator's domain.
fn sample(case: &Case, graph: &Graph, sizes: [usize; 2]) -> Vec<Tensor> {
    let into_domain = |x: f64| match case.op {
        "Sqrt" | "Log" | "Log1p" | "Pow" | "Acosh" => x.abs() + 1.1,
        "Asin" | "Acos" | "Atanh" | "Tan" => x / 2.2,
        _ => x,
    };
    let inputs = inputs(graph, sizes, 2).into_iter();
    inputs.map(|x| if x.dtype().is_float() { x.map(x.dtype(), into_domain).unwrap() } else { x }).collect()
}

fn in_f64(case: &Case) -> Graph {
    parse(&case.text.replace("f32", "f64").replace("bf16", "f64").replace("f16", "f64"))
}

fn check(model: &Model, inputs: &[Tensor]) -> Result<(), String> {
    match model.check_gradient(&named(model, inputs), None) {
        Ok(mismatch) => mismatch.map_or(Ok(()), |mismatch| Err(format!("{mismatch}, given {inputs:?}"))),
        Err(error) => Err(error.to_string()),
    }
}

/// The case's inputs, and then a cotangent for each output.
fn with_cotangents(model: &Model, mut inputs: Vec<Tensor>) -> Vec<Tensor> {
    let (outputs, mut rng) = (run(model, &inputs).unwrap(), fastrand::Rng::with_seed(3));
    inputs.extend(outputs.iter().filter(|y| y.dtype().is_float()).map(|y| random(&mut rng, y.dtype(), y.shape())));
    inputs
}

#[test]
fn rules_agree_with_finite_differences() {
    check_all(differentiable(), |case| {
        let graph = in_f64(case);
        let model = compile(&graph, Isa::detect(), 1).unwrap();
        [[2, 3], [1, 1], [3, 5]].into_iter().try_for_each(|sizes| check(&model, &sample(case, &graph, sizes)))
    });
}

#[test]
fn gradients_can_be_differentiated_again() {
    let waits = |op: &str| ["Conv", "Gather", "Slice", "MaxPool"].iter().any(|start| op.starts_with(start));
    check_all(differentiable().filter(|case| !waits(case.op)), |case| {
        let graph = in_f64(case);
        let model = compile(&graph, Isa::detect(), 1).unwrap();
        let gradient = model.grad(&GradientOf::default()).map_err(|error| error.to_string())?;
        check(&gradient, &with_cotangents(&model, sample(case, &graph, [2, 3])))
    });
}

#[test]
fn compiled_gradients_agree_with_the_interpreter() {
    check_all(differentiable(), |case| {
        let graph = parse(&case.text);
        for (isa, threads) in Isa::available().zip([3, 1, 2]) {
            let model = compile(&graph, isa, threads).unwrap();
            let gradient = model.grad(&GradientOf::default()).map_err(|error| error.to_string())?;
            for sizes in [[2, 3], [0, 2], [5, 37]] {
                let inputs = with_cotangents(&model, sample(case, &graph, sizes));
                let expected =
                    interpret(gradient.source_graph(), &inputs).map_err(|error| format!("{sizes:?}: {error}"))?;
                compare(run(&gradient, &inputs), &expected).map_err(|fault| format!("{isa}, {sizes:?}: {fault}"))?;
            }
        }
        Ok(())
    });
}

#[test]
fn broadcasting_is_undone_where_only_a_run_shows_it() {
    for types in ["%a: f64[N,M], %b: f64[K,3]", "%a: f64[*], %b: f64[*]"] {
        let model =
            compile(&parse(&format!("graph({types}) {{ %y = Mul(%a, %b) return %y }}")), Isa::detect(), 1).unwrap();
        for shapes in [[[1, 3], [4, 3]], [[4, 1], [1, 3]], [[4, 3], [4, 3]]] {
            let mut rng = fastrand::Rng::with_seed(1);
            check(&model, &shapes.map(|shape| random(&mut rng, porcini::DType::F64, &shape))).unwrap();
        }
    }
}

#[test]
fn a_missing_rule_is_an_error_only_where_it_is_needed() {
    let mut registry = porcini::Registry::new();
    let copy = porcini::ops::Implementation::returning(|cx, _| porcini::ops::one(cx.input(0).clone()));
    registry.add_op(porcini::ops::Operator::new("lab::Opaque", &["x"]).reference(copy)).unwrap();
    let text = "graph(%a: f32[2], %b: f32[2]) { %c = \"lab::Opaque\"(%a) name \"it\"\n %y = Mul(%c, %b) return %y }";
    let options = porcini::Options { registry: Some(registry.into()), ..Default::default() };
    let model = Model::from_graph(text.parse().unwrap(), &options).unwrap();
    assert!(model.grad(&GradientOf { wrt: Some(vec!["b".into()]), outputs: None }).is_ok());
    let error = model.grad(&GradientOf::default()).err().unwrap();
    assert_eq!(
        (error.kind(), &*error.to_string()),
        (ErrorKind::Unsupported, "the gradient of it (lab::Opaque): lab::Opaque has no gradient rule")
    );
}
