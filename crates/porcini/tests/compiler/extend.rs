//! Users' operators, rules, host functions and passes.

use std::sync::{Arc, Mutex};

use porcini::ir::{Attr, Attrs, Graph, Type};
use porcini::ops::builtin::{Erf, Relu, Softmax};
use porcini::ops::{IfTaken, Implementation, Key, Kind, Operator, Rule, Tensors, one};
use porcini::transform::{Editor, PassDef, Pattern, Position, editing};
use porcini::{DType, Model, Options, Registry, Result, Tensor};

fn load(text: &str, registry: &Registry) -> Result<Model> {
    Model::from_graph(text.parse()?, &Options { registry: Some(Arc::new(registry.clone())), ..Options::default() })
}

fn run(model: &Model, x: &[f32]) -> Result<Vec<f32>> {
    let outputs = model.run(&[("x", &Tensor::new(&[x.len()], x)?)])?;
    Ok(outputs.iter().flat_map(|(_, y)| y.values::<f32>().unwrap().to_vec()).collect())
}

fn adding(amount: f64) -> Implementation {
    Implementation::returning(move |cx, _| one(cx.input(0).map(cx.dtype(), |x: f64| x + amount)?))
}

fn filling(value: f32) -> Implementation {
    Implementation::writing(move |_, outputs| {
        outputs.iter_mut().try_for_each(|output| output.values().map(|y| y.fill(value)))
    })
}

fn applying(op: &str) -> String {
    format!("graph(%x: f32[N]) {{ %y = {op:?}(%x) name \"it\"\n return %y }}")
}

#[test]
fn a_rule_by_type_wins_over_one_by_name_in_either_order() {
    for type_first in [true, false] {
        let mut registry = Registry::new();
        let ty = registry.add_op(Operator::new("lab::Shift", &["x"])).unwrap();
        let mut rules = [(ty, 1.0), ("lab::Shift".into(), 2.0)];
        if !type_first {
            rules.reverse();
        }
        for (key, amount) in rules {
            registry.add_rule(key.clone(), Rule::Reference(adding(amount))).unwrap();
            assert!(registry.add_rule(key, Rule::Reference(adding(9.0))).is_err());
        }
        assert_eq!(run(&load(&applying("lab::Shift"), &registry).unwrap(), &[1.0]).unwrap(), [2.0]);
    }
}

#[test]
fn replacing_a_built_in_is_explicit_and_outranks_fusion() {
    let dense = "graph(%x: f32[N]) {
        %w = param f32[2,2](1.0, 0.0, 0.0, -1.0)
        %p = MatMul(%x, %w)
        %y = Relu(%p)
        return %y }";
    for rule in [Rule::Reference(adding(10.0)), Rule::Kernel(adding(10.0))] {
        let mut registry = Registry::new();
        let refusal = registry.add_rule(Key::of::<Relu>(), rule.clone()).unwrap_err().to_string();
        assert!(refusal.contains("replace it explicitly"), "{refusal}");
        registry.set_rule(Key::of::<Relu>(), rule, IfTaken::Replace).unwrap();
        let model = load(dense, &registry).unwrap();
        assert_eq!(run(&model, &[1.0, 2.0]).unwrap(), [11.0, 8.0]);
        assert_eq!(&*model.graph().nodes().last().unwrap().1.op, "Relu");
    }
}

#[test]
fn a_replaced_operator_is_not_recognised_away_or_expanded() {
    let gelu = "graph(%x: f32[N]) {
        %root = const f32[](1.4142135)
        %one = const f32[](1.0)
        %half = const f32[](0.5)
        %a = Div(%x, %root)
        %b = Erf(%a)
        %c = Add(%b, %one)
        %d = Mul(%x, %c)
        %y = Mul(%d, %half)
        return %y }";
    let mut registry = Registry::new();
    registry.set_rule(Key::of::<Erf>(), Rule::Kernel(filling(3.0)), IfTaken::Replace).unwrap();
    registry.set_rule(Key::of::<Softmax>(), Rule::Kernel(filling(7.0)), IfTaken::Replace).unwrap();
    assert_eq!(run(&load(gelu, &registry).unwrap(), &[1.0]).unwrap(), [2.0]);
    let softmax = "graph(%x: f32[N]) { %y = Softmax(%x) {axis = 0}\n return %y }";
    assert_eq!(run(&load(softmax, &registry).unwrap(), &[1.0]).unwrap(), [7.0]);
}

#[test]
fn the_reference_folds_and_the_kernel_runs() {
    let mut registry = Registry::new();
    let kernel = filling(-1.0).only_for(DType::F32);
    registry.add_op(Operator::new("lab::Shift", &["x"]).reference(adding(1.0)).kernel(kernel)).unwrap();
    let text = r#"graph(%x: f32[N]) {
        %c = const f32[1](5.0)
        %folded = "lab::Shift"(%c)
        %ran = "lab::Shift"(%x)
        %wide = Cast(%x) {to = f64}
        %shifted = "lab::Shift"(%wide)
        %fell_back = Cast(%shifted) {to = f32}
        return %folded, %ran, %fell_back }"#;
    assert_eq!(run(&load(text, &registry).unwrap(), &[2.0]).unwrap(), [6.0, -1.0, 3.0]);
}

#[test]
fn a_kernel_may_have_several_results_and_allocates_nothing_for_one() {
    let mut registry = Registry::new();
    registry.add_op(Operator::new("lab::Pair", &["x"]).outputs(&["a", "b"]).kernel(filling(4.0))).unwrap();
    registry.add_op(Operator::new("lab::Fill", &["x"]).kernel(filling(4.0))).unwrap();
    let pair = "graph(%x: f32[N]) { %a, %b = \"lab::Pair\"(%x)\n return %a, %b }";
    assert_eq!(run(&load(pair, &registry).unwrap(), &[0.0]).unwrap(), [4.0, 4.0]);

    let twice = "graph(%x: f32[N]) { %a = \"lab::Fill\"(%x)\n %y = \"lab::Fill\"(%a)\n return %y }";
    let x = Tensor::new(&[1], &[0.0f32]).unwrap();
    let counts = [&applying("lab::Fill"), twice].map(|text| {
        let model = load(text, &registry).unwrap();
        model.run(&[("x", &x)]).unwrap();
        allocation_counter::measure(|| drop(model.run(&[("x", &x)]))).count_total
    });
    assert_eq!(counts[0], counts[1]);
}

#[test]
fn value_inference_needs_no_implementation() {
    let mut registry = Registry::new();
    let rank = |cx: &porcini::ops::Infer, _: &Attrs| {
        let rank = cx.input(0).rank().map(|rank| Tensor::scalar(DType::F32, rank as f64)).transpose()?;
        one(rank.map_or(Type::fixed(DType::F32, &[]), Type::constant))
    };
    registry.add_op(Operator::new("lab::Rank", &["x"]).infer(rank)).unwrap();
    assert_eq!(run(&load(&applying("lab::Rank"), &registry).unwrap(), &[0.0; 3]).unwrap(), [1.0]);
    let refusal = load(&applying("lab::Rank").replace("[N]", "[*]"), &registry).err().unwrap().to_string();
    assert!(refusal.contains("no implementation") && refusal.contains("lab::Rank (node \"it\")"), "{refusal}");
}

#[test]
fn a_wrong_shape_names_the_node() {
    let mut registry = Registry::new();
    let wrong = Implementation::returning(|_, _| one(Tensor::zeros(DType::F32, &[5])?));
    registry.add_op(Operator::new("lab::Wrong", &["x"]).reference(wrong)).unwrap();
    let model = load(&applying("lab::Wrong"), &registry).unwrap();
    assert_eq!(run(&model, &[0.0; 5]).unwrap().len(), 5);
    let refusal = run(&model, &[0.0; 2]).unwrap_err().to_string();
    assert_eq!(refusal, "it (lab::Wrong): its implementation gave f32[5], where inference gave f32[2]");
}

#[test]
fn a_stateful_function_is_never_folded_merged_reordered_or_dropped() {
    let (mut registry, seen) = (Registry::new(), Arc::new(Mutex::new(Vec::new())));
    let log = seen.clone();
    let note = Implementation::returning(move |cx, _| {
        log.lock().unwrap().push(cx.input(0).item::<f64>()?);
        Ok(Tensors::new())
    });
    registry.add_op(Operator::host_function("note", note).outputs(&[])).unwrap();
    let text = "graph(%x: f32[N]) {
        %c = const f32[](7.0)
        %n = Neg(%x)
        = note(%n)
        = note(%c)
        = note(%c)
        = note(%x)
        return %x }";
    let model = load(text, &registry).unwrap();
    assert!(seen.lock().unwrap().is_empty());
    run(&model, &[1.0]).unwrap();
    assert_eq!(*seen.lock().unwrap(), [-1.0, 7.0, 7.0, 1.0]);
}

#[test]
fn two_registries_on_two_threads_never_see_each_other() {
    std::thread::scope(|scope| {
        for (own, other, amount) in [("lab::A", "lab::B", 1.0), ("lab::B", "lab::A", 2.0)] {
            scope.spawn(move || {
                for _ in 0..20 {
                    let mut registry = Registry::new();
                    registry.add_op(Operator::new(own, &["x"])).unwrap();
                    registry.add_op(Operator::new("lab::Both", &["x"]).reference(adding(amount))).unwrap();
                    assert!(registry.ops().get(other).is_err());
                    let model = load(&applying("lab::Both"), &registry).unwrap();
                    assert_eq!(run(&model, &[0.0]).unwrap(), [amount as f32]);
                }
            });
        }
    });
}

fn with_pass(edit: impl Fn(&mut Editor) -> Result<()> + Send + Sync + 'static, position: Position) -> Registry {
    let mut registry = Registry::new();
    registry.add_pass(PassDef::new("mine", "", editing(edit))).unwrap();
    registry.schedule(position, &["mine"]).unwrap();
    registry
}

#[test]
fn a_replacement_may_read_what_it_replaces_and_keeps_its_name() {
    let registry =
        with_pass(|graph| graph.rewrite("y = Relu(_)", |b, found| Some(b.expr(found["y"]) + 1.0)), Position::End);
    let text = "graph(%x: f32[N]) { %a = Relu(%x) name \"first\"\n %b = Neg(%a)\n %c = Relu(%b)\n return %c, %a }";
    let model = load(text, &registry).unwrap();
    assert_eq!(run(&model, &[2.0]).unwrap(), [1.0, 3.0]);
    assert_eq!(model.graph().nodes().nth(1).unwrap().1.to_string(), "first (Add)");
}

#[test]
fn a_cycle_names_the_pass() {
    let tie = |graph: &mut Editor| {
        let id = graph.live_nodes()[0];
        graph.set_input(id, 0, Some(graph[id].outputs[0]))
    };
    let refusal = load(&applying("Neg"), &with_pass(tie, Position::Begin)).err().unwrap().to_string();
    assert!(refusal.contains("\"mine\"") && refusal.contains("it (Neg) reads its own result"), "{refusal}");
}

#[test]
fn patterns_match_what_they_say() {
    let text = "graph(%x: f32[N], %z: f32[N]) {
        %c = const f32[](0.1)
        %s = Sigmoid(%x)
        %m = Mul(%s, %x)
        %o = Mul(%s, %z)
        %t = Sub(%m, %c)
        %r = ReduceSum(%t) {axes = i64[1](0)}
        return %r, %o }";
    let mut editor = Editor::new(text.parse::<Graph>().unwrap(), Registry::new().ops());
    for (pattern, count) in [
        ("Mul(x, Sigmoid(x))", 1),
        ("Mul(_, Sigmoid(_))", 2),
        ("Sub(Mul(...), 0.1)", 1),
        ("Sub(0.1, _)", 0),
        ("Sub(_, 0.2)", 0),
        ("Sub(const a, b)", 0),
        ("ReduceSum(x)", 0),
        ("ReduceSum(x, const axes)", 1),
        ("all = ReduceSum(x, ...)", 1),
    ] {
        let parsed: Pattern = pattern.parse().unwrap();
        let found = editor.live_nodes().into_iter().filter_map(|id| editor.match_at(&parsed, id));
        assert_eq!(found.count(), count, "{pattern}");
    }
    for wrong in ["", "x", "Mul(x", "Mul(x y)", "Mul(..., x)", "Mul(x) y", &"Neg(".repeat(99)] {
        assert!(wrong.parse::<Pattern>().is_err(), "{wrong}");
    }
}

#[test]
fn scopes_nest_and_are_restored() {
    let model = Model::build(&Options::default(), |b| {
        let x = b.input("x", "f32[N]".parse()?);
        let y = b.scoped(&Attrs::default().with("a", &1i64).with("b", &1i64), || {
            b.scoped(&Attrs::default().with("b", &2i64), || x.exp()).tanh()
        });
        b.output("y", y.erf());
        Ok(())
    })
    .unwrap();
    let read =
        |name| Vec::from_iter(model.graph().nodes().map(|(_, node)| node.provenance.primal_attrs.get(name).cloned()));
    assert_eq!(read("a"), [Some(Attr::Int(1)), Some(Attr::Int(1)), None]);
    assert_eq!(read("b"), [Some(Attr::Int(2)), Some(Attr::Int(1)), None]);
}

#[test]
fn rows_are_pruned_from_every_operand_of_a_variadic_operator() {
    let mut registry = Registry::new();
    let sum = Operator::new("lab::Sum", &["terms..."]).kind(Kind::Elementwise);
    registry.add_op(sum.expansion(|_, terms, _| one(terms[0] + terms[1]))).unwrap();
    let text = r#"graph(%x: f32[4]) {
        %squares = Mul(%x, %x)
        %sums = "lab::Sum"(%x, %squares)
        %y = Slice(%sums) {starts = i64[1](1), ends = i64[1](2)}
        return %y }"#;
    assert_eq!(run(&load(text, &registry).unwrap(), &[1.0, 2.0, 3.0, 4.0]).unwrap(), [6.0]);
}
