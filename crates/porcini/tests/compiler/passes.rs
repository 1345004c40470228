//! Passes, tested as text. Each file in `passes/` names its passes on the first line. Then come cases, each a title,
//! a graph, and what it must become. `PORCINI_BLESS=1` rewrites what is expected: read the difference.

use std::sync::{Arc, Mutex};

use porcini::ir::{Detail, Graph};
use porcini::ops::{OpRegistry, infer_graph};
use porcini::transform::{PassDef, Position};
use porcini::{Model, Options, Registry};

use crate::support::*;

const EXPECT: &str = "# expect:";

fn transformed(source: &Graph, passes: &str) -> Graph {
    let (mut graph, ops) = (source.clone(), REGISTRY.ops());
    for name in passes.split(", ") {
        match name {
            "pipeline" => REGISTRY.passes().run(&mut graph, ops, &mut |_, _, _| Ok(())).unwrap(),
            _ => _ = REGISTRY.passes().get(name).unwrap().run(&mut graph, ops).unwrap(),
        }
    }
    graph.verify().unwrap();
    infer_graph(&mut graph, ops).unwrap();
    graph
}

#[test]
fn passes_give_the_expected_text_and_the_same_answers() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/compiler/passes");
    for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let (file, blesses) = (std::fs::read_to_string(&path).unwrap(), std::env::var("PORCINI_BLESS").is_ok());
        let (header, cases) = file.trim_end().split_once("\n\n").unwrap();
        let blessed = Mutex::new(format!("{header}\n"));
        check_all(cases.split("\n\n"), |case| {
            let text = case.split(EXPECT).next().unwrap().trim_end();
            let before = parse(text);
            let after = transformed(&before, header.strip_prefix("# passes: ").unwrap());
            let [old, new] = [&before, &after].map(|graph| graph.text(Detail::Bare).to_string());
            let actual =
                if old == new { format!("{text}\n{EXPECT} no change") } else { format!("{text}\n{EXPECT}\n{new}") };
            *blessed.lock().unwrap() += &format!("\n{actual}\n");
            for sizes in [[2, 3], [1, 1], [5, 4]] {
                let inputs = inputs(&before, sizes, 0);
                compare(interpret(&after, &inputs), &interpret(&before, &inputs).unwrap())?;
            }
            if blesses || actual == *case { Ok(()) } else { Err(format!("{} gives\n{new}", path.display())) }
        });
        if blesses {
            std::fs::write(&path, blessed.into_inner().unwrap()).unwrap();
        }
    }
}

#[test]
fn provenance_survives_rewrites() {
    let source = r#"graph(%x: f32[N]) {
        %gate = Sigmoid(%x) name "gate" primal {layer = 3}
        %y = Mul(%x, %gate) name "product"
        return %y
    }"#;
    let graph = transformed(&parse(source), "pipeline");
    let (_, node) = graph.nodes().next().unwrap();
    assert_eq!((node.to_string(), &node.provenance.merged), ("product (Silu)".into(), &vec!["gate".into()]));
    assert_eq!(node.provenance.primal_attrs.read::<i64>("layer").unwrap(), 3);
}

fn load_with(registry: Registry) -> porcini::Result<Model> {
    let graph = parse("graph(%x: f32[N]) { %a = Identity(%x) %b = Neg(%a) return %b }");
    Model::from_graph(graph, &Options { registry: Some(Arc::new(registry)), ..Options::default() })
}

#[test]
fn scheduled_passes_run_in_order_around_the_pipeline() {
    let (mut registry, log) = (Registry::new(), Arc::new(Mutex::new(Vec::new())));
    for name in ["a", "b"] {
        let log = log.clone();
        let note = move |graph: &mut Graph, _: &OpRegistry| {
            log.lock().unwrap().push((name, graph.node_count()));
            Ok(false)
        };
        registry.add_pass(PassDef::new(name, "", note.clone())).unwrap();
        assert!(registry.add_pass(PassDef::new(name, "", note)).unwrap_err().to_string().contains("already"));
    }
    registry.schedule(Position::End, &["a"]).unwrap();
    registry.schedule(Position::Begin, &["b"]).unwrap();
    registry.schedule(Position::Begin, &["a"]).unwrap();
    assert!(registry.schedule(Position::End, &["b", "c"]).unwrap_err().to_string().contains("unknown pass \"c\""));
    load_with(registry).unwrap();
    assert_eq!(*log.lock().unwrap(), [("b", 2), ("a", 2), ("a", 1)]);
}

#[test]
fn a_pass_that_breaks_the_graph_is_named() {
    for position in [Position::Begin, Position::End] {
        let vandal = |graph: &mut Graph, _: &OpRegistry| {
            graph.remove(graph.node_ids()[0]);
            Ok(true)
        };
        let mut registry = Registry::new();
        registry.add_pass(PassDef::new("vandal", "", vandal)).unwrap();
        registry.schedule(position, &["vandal"]).unwrap();
        assert!(load_with(registry).err().unwrap().to_string().contains("\"vandal\" broke the graph"));
    }
}

porcini::ops::op! {
    /// A hundred zeros, which is more than inference works out.
    Blank() -> (y) {}
}

impl porcini::ops::Primitive for Blank {
    fn infer(&self, _: &mut porcini::ops::Infer) -> porcini::Result<porcini::ops::Types> {
        porcini::ops::one("f32[100]".parse()?)
    }

    fn eval(&self, cx: &porcini::ops::Eval) -> porcini::Result<porcini::ops::Tensors> {
        cx.result(&[0.0; 100])
    }
}

#[test]
fn an_operator_without_operands_is_folded() {
    let mut registry = Registry::new();
    registry.add_op(porcini::ops::OpDef::primitive::<Blank>()).unwrap();
    let options = Options { registry: Some(Arc::new(registry)), ..Options::default() };
    let model = Model::from_graph("graph() { %y = Blank() return %y }".parse().unwrap(), &options).unwrap();
    assert_eq!(model.graph().node_count(), 0);
}
