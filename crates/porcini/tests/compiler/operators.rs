//! One list of cases, `operators.txt`, drives every check that an operator gets.

use porcini::ir::Graph;
use porcini::{DType, Isa, Tensor};

use crate::support::*;

const SIZES: [[usize; 2]; 5] = [[2, 3], [1, 1], [0, 2], [3, 0], [5, 37]];

pub struct Case {
    pub op: &'static str,
    pub text: String,
    pub has_kernel: bool,
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

pub fn cases() -> impl Iterator<Item = Case> {
    include_str!("operators.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')).flat_map(|line| {
        let parts: Vec<&str> = line.split(" | ").collect();
        let (mut inputs, mut literals, mut operands) = (Vec::new(), String::new(), Vec::new());
        for (i, operand) in parts[1].split("; ").enumerate() {
            operands.push(if operand == "_" { "_".into() } else { format!("%in{i}") });
            if operand.ends_with(')') {
                literals += &format!("%in{i} = const {operand} ");
            } else if operand != "_" {
                inputs.push(format!("%in{i}: {operand}"));
            }
        }
        let (inputs, operands, rest) = (inputs.join(", "), operands.join(", "), *parts.get(2).unwrap_or(&""));
        let (ops, count) =
            parts[0].split_once(" => ").map_or((parts[0], 1), |(ops, count)| (ops, count.parse().unwrap()));
        let results = Vec::from_iter((0..count).map(|i| format!("%y{i}"))).join(", ");
        ops.trim_start_matches("reference ").split(' ').map(move |op| Case {
            op,
            text: format!("graph({inputs}) {{ {literals}{results} = {op}({operands}) {rest} return {results} }}"),
            has_kernel: !line.starts_with("reference "),
        })
    })
}

/// Inputs at each size, then with a NaN in the first, and with truth stored as bytes other than 1.
fn samples(graph: &Graph) -> Vec<Vec<Tensor>> {
    let mut unusual = inputs(graph, [3, 19], 1);
    for (index, input) in unusual.iter_mut().enumerate() {
        match input.dtype() {
            DType::F32 if index == 0 && !input.is_empty() => {
                input.make_mut().unwrap()[..4].copy_from_slice(&f32::NAN.to_ne_bytes())
            }
            DType::Bool => input.make_mut().unwrap().iter_mut().for_each(|byte| *byte *= 2 + index as u8),
            _ => {}
        }
    }
    SIZES.iter().map(|&sizes| inputs(graph, sizes, 0)).chain([unusual]).collect()
}

#[test]
fn every_operator_has_a_case() {
    // `Fail` has no result to compare. The Python tests of control flow take a branch that holds it.
    let names = REGISTRY.ops().iter().map(|def| &*def.signature.name).filter(|&name| name != "Fail");
    assert_eq!(Vec::from_iter(names.filter(|&name| cases().all(|case| case.op != name))), [""; 0]);
}

#[test]
fn inferred_types_are_the_actual_ones() {
    check_all(cases(), |case| {
        for sizes in SIZES {
            let symbolic = parse(&case.text);
            let actual = interpret(&symbolic, &inputs(&symbolic, sizes, 0)).unwrap().remove(0);
            let mut fixed = symbolic.clone();
            for &input in symbolic.inputs() {
                fixed.set_type(input, symbolic.ty(input).substitute(&binding(sizes)).unwrap());
            }
            porcini::ops::infer_graph(&mut fixed, REGISTRY.ops()).unwrap();
            for graph in [symbolic, fixed] {
                let bind = |symbol: &_| match symbol {
                    porcini::ir::Symbol::Named(_) => binding(sizes)(symbol),
                    porcini::ir::Symbol::Fresh(_) => porcini::Dim::Unknown,
                };
                let ty = graph.ty(graph.outputs()[0].value).substitute(&bind).unwrap();
                assert_eq!((ty.dtype, ty.rank().unwrap_or(actual.rank())), (actual.dtype(), actual.rank()));
                for (dim, &size) in ty.dims.iter().flatten().zip(actual.shape()) {
                    assert!(dim.known().is_none() || dim.size() == Some(size), "{ty} is not {actual:?}");
                }
                assert!(ty.as_constant().is_none_or(|constant| *constant == actual));
            }
        }
        Ok(())
    });
}

#[test]
fn compiled_models_agree_with_the_interpreter() {
    check_all(cases(), |case| {
        let graph = parse(&case.text);
        for (isa, threads) in Isa::available().flat_map(|isa| [(isa, 1), (isa, 3)]) {
            let model = compile(&graph, isa, threads).unwrap();
            for inputs in samples(&graph) {
                compare(run(&model, &inputs), &interpret(&graph, &inputs).unwrap())
                    .map_err(|fault| format!("{isa}, {threads} threads: {fault}, given {inputs:?}"))?;
            }
        }
        Ok(())
    });
}

#[test]
fn kernels_take_what_they_should() {
    check_all(cases(), |case| {
        let graph = parse(&case.text);
        let (model, inputs) = (compile(&graph, Isa::detect(), 1).unwrap(), inputs(&graph, SIZES[0], 0));
        let steps = model.profile(&named(&model, &inputs), 1).unwrap().steps;
        let fallen: Vec<_> = steps.iter().filter(|step| step.kernel == "reference").map(|step| &step.ops).collect();
        if case.has_kernel && !fallen.is_empty() { Err(format!("{fallen:?} ran on the reference")) } else { Ok(()) }
    });
}

#[test]
fn exported_models_agree_with_the_interpreter() {
    let folder = tempfile::tempdir().unwrap();
    check_all(cases(), |case| {
        let (graph, path) = (parse(&case.text), folder.path().join("case.onnx"));
        // No passes run, so that even an operator on constants reaches the exporter.
        let model = porcini_formats::Imported { graph: graph.clone(), ..Default::default() };
        porcini_formats::onnx::write(&path, model, REGISTRY.ops()).map_err(|fault| fault.to_string())?;
        let model = porcini::Model::load(&path, &Default::default()).map_err(|fault| fault.to_string())?;
        for inputs in samples(&graph) {
            let actual = interpret(model.source_graph(), &inputs);
            compare(actual, &interpret(&graph, &inputs).unwrap())
                .map_err(|fault| format!("{fault}, given {inputs:?}"))?;
        }
        Ok(())
    });
}

#[test]
fn the_text_form_parses_back() {
    check_all(cases(), |case| {
        let text = parse(&case.text).to_string();
        assert_eq!(text.parse::<Graph>().unwrap().to_string(), text);
        Ok(())
    });
}
