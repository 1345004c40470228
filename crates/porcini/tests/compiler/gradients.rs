//! The operators' own cases drive the checks of their gradient rules.

use porcini::ir::Graph;
use porcini::{DType, ErrorKind, GradientOf, Isa, Model, Tensor};

use crate::operators::{Case, cases};
use crate::support::*;

fn takes_and_gives_floats(case: &Case) -> bool {
    let graph = parse(&case.text);
    graph.inputs().iter().any(|&x| graph.ty(x).dtype.is_float())
        && graph.outputs().iter().any(|y| graph.ty(y.value).dtype.is_float())
}

fn differentiable() -> impl Iterator<Item = Case> {
    let graphs =
        include_str!("gradients.txt").split("\n\n").filter_map(|text| text.find("graph(").map(|at| &text[at..]));
    cases().filter(takes_and_gives_floats).chain(graphs.map(|text| Case {
        op: "",
        text: text.to_owned(),
        has_kernel: false,
    }))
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
    check_all(differentiable(), |case| {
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
            check(&model, &shapes.map(|shape| random(&mut rng, DType::F64, &shape))).unwrap();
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

#[test]
fn gradients_can_be_saved_and_exported() {
    let folder = tempfile::tempdir().unwrap();
    check_all(differentiable(), |case| {
        let graph = parse(&case.text);
        let model = compile(&graph, Isa::detect(), 1).unwrap();
        let gradient = model.grad(&GradientOf::default()).unwrap();
        let inputs = with_cotangents(&model, sample(case, &graph, [2, 3]));
        ["case.porcini", "case.onnx"].into_iter().try_for_each(|name| {
            let path = folder.path().join(name);
            let loaded = gradient.save(&path).and_then(|()| Model::load(&path, &Default::default()));
            compare(loaded.and_then(|loaded| run(&loaded, &inputs)), &run(&gradient, &inputs).unwrap())
        })
    });
}

#[test]
fn products_with_zeros_and_singular_matrices_have_gradients() {
    let elements = [1.5, 0.0, -2.0, 0.0, 0.5, 0.0, 3.0, 0.0, -4.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 2.0, 0.5];
    let x = Tensor::new(&[2, 3, 3], &elements).unwrap();
    let nodes = [
        "ReduceProd(%x, %axis)",
        "CumProd(%x, %axis)",
        "CumProd(%x, %axis) {exclusive = true, reverse = true}",
        "ScatterND(%x, %rows, %x) {merge = \"mul\"}",
        "Det(%x)",
    ];
    check_all(nodes.into_iter(), |node| {
        let literals = "%axis = const i64[1](2) %rows = const i64[2,1](1, 1)";
        let graph = parse(&format!("graph(%x: f64[2,3,3]) {{ {literals} %y = {node} return %y }}"));
        let model = compile(&graph, Isa::detect(), 1).unwrap();
        check(&model, std::slice::from_ref(&x))?;
        check(&model.grad(&GradientOf::default()).unwrap(), &with_cotangents(&model, vec![x.clone()]))
    });
}

/// Each graph gives `y = x * noise`, so its gradient is that of the first run only if the noise is drawn just once.
#[test]
fn a_stateful_node_in_a_region_runs_once() {
    let noisy = "%shape = Shape(%a) %noise = Random(%shape) {seed = 7} %b = Mul(%a, %noise)";
    let branch = format!("If(%yes, %a) graph(%a: f32[N]) {{ return %a }} graph(%a: f32[N]) {{ {noisy} return %b }}");
    let repeat = |step: &str| {
        let header = "%i: i64[], %c: bool[], %a: f32[N], %yes: bool[], %trips: i64[]";
        format!("Loop(%trips, _, %a, %yes, %trips) {{carried = 1}} graph({header}) {{ {step} return %c, %b }}")
    };
    let nested = [repeat(&format!("%b = {branch}")), repeat(&format!("%b = {}", repeat(noisy)))];
    check_all([branch, repeat(noisy)].into_iter().chain(nested), |node| {
        let graph = parse(&format!("graph(%a: f32[N], %yes: bool[], %trips: i64[]) {{ %y = {node} return %y }}"));
        let (model, ones) = (compile(&graph, Isa::detect(), 1).unwrap(), Tensor::new(&[5], &[1f32; 5]).unwrap());
        let inputs =
            [ones.clone(), Tensor::scalar(DType::Bool, 0.0).unwrap(), Tensor::scalar(DType::I64, 3.0).unwrap(), ones];
        let gradient = model.grad(&GradientOf::default()).map_err(|error| error.to_string())?;
        assert_eq!(gradient.graph().to_string().matches("Random").count(), 1);
        compare(run(&gradient, &inputs), &run(&model, &inputs[..3]).unwrap())
    });
}

/// A step that touched a value as long as the sequence would make the whole quadratic.
#[test]
fn a_recurrent_layer_runs_forward_once_and_backward_in_linear_time() {
    let text = "graph(%x: f32[977,2,3], %w: f32[1,8,3], %r: f32[1,8,2]) { %y, %h, %c = LSTM(%x, %w, %r) return %y }";
    let gradient = compile(&parse(text), Isa::detect(), 1).unwrap().grad(&GradientOf::default()).unwrap();
    let bodies: Vec<&Graph> = gradient.graph().nodes().flat_map(|(_, node)| &node.regions).collect();
    let products = |body: &Graph| body.nodes().filter(|(_, node)| &*node.op == "MatMul").count();
    assert_eq!(bodies.iter().map(|body| products(body)).collect::<Vec<_>>(), [1, 2]);
    for body in bodies {
        let mut results = body.nodes().flat_map(|(_, node)| &node.outputs);
        assert!(results.all(|&y| body.ty(y).count().size().is_some_and(|len| len < 100)), "{body}");
    }
}
