//! What users can do to the pipeline: switch passes off, fix shapes, and watch.

use std::sync::{Arc, Mutex};

use porcini::ir::Graph;
use porcini::ops::OpRegistry;
use porcini::transform::{PassDef, Position};
use porcini::{ErrorKind, Model, Options, PassReport, Registry, Result};

use crate::generate::graph;
use crate::support::*;

fn load(graph: Graph, registry: Registry) -> Result<Model> {
    Model::from_graph(graph, &Options { registry: Some(Arc::new(registry)), threads: Some(1), ..Options::default() })
}

fn ops(model: &Model) -> Vec<&str> {
    model.graph().nodes().map(|(_, node)| &*node.op).collect()
}

fn idle(_: &mut Graph, _: &OpRegistry) -> Result<bool> {
    Ok(false)
}

#[test]
fn answers_stay_right_whichever_passes_are_off() {
    check_all(0..600, |&seed| {
        let (graph, mut rng, mut registry) = (graph(seed), fastrand::Rng::with_seed(seed), (**REGISTRY).clone());
        let share = [0.1, 0.5, 1.0][seed as usize % 3];
        let off: Vec<&str> = REGISTRY.passes().iter().map(|def| &*def.name).filter(|_| rng.f32() < share).collect();
        registry.disable(&off).unwrap();
        let inputs = inputs(&graph, [2, 3], seed);
        let Ok(expected) = interpret(&graph, &inputs) else { return Ok(()) };
        let actual = load(graph, registry).and_then(|model| run(&model, &inputs));
        compare(actual, &expected).map_err(|fault| format!("without {off:?}: {fault}"))
    });
}

#[test]
fn answers_stay_right_when_a_saved_model_is_given_shapes() {
    let path = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join("shapes.porcini");
    check_all(0..300, |&seed| {
        let graph = graph(seed);
        let inputs = inputs(&graph, [2, 3], seed);
        let Ok(expected) = interpret(&graph, &inputs) else { return Ok(()) };
        let model = load(graph, (**REGISTRY).clone()).unwrap();
        model.save(&path).unwrap();
        let shapes = named(&model, &inputs).into_iter().map(|(name, x)| (name.into(), x.shape().to_vec())).collect();
        let options = Options { shapes, threads: Some(1), registry: Some(REGISTRY.clone()), ..Options::default() };
        compare(Model::load(&path, &options).and_then(|model| run(&model, &inputs)), &expected)
    });
}

#[test]
fn a_disabled_pass_stays_off_where_it_is_scheduled() {
    let silu = || parse("graph(%x: f32[N]) { %s = Sigmoid(%x) %y = Mul(%x, %s) return %y }");
    let mut registry = Registry::new();
    assert!(registry.disable(&["recognise-activations", "typo"]).unwrap_err().to_string().contains("\"typo\""));
    assert_eq!(ops(&load(silu(), registry.clone()).unwrap()), ["Silu"]);
    registry.disable_fusion();
    registry.schedule(Position::End, &["recognise-activations"]).unwrap();
    assert_eq!(ops(&load(silu(), registry).unwrap()), ["Sigmoid", "Mul"]);
}

#[test]
fn the_ten_thousand_and_first_pass_is_refused() {
    let mut registry = Registry::new();
    (0..10_000).for_each(|index| registry.add_pass(PassDef::new(&format!("p{index}"), "", idle)).unwrap());
    assert_eq!(registry.add_pass(PassDef::new("more", "", idle)).unwrap_err().kind(), ErrorKind::Limit);
    assert!(registry.disable(&["more"]).unwrap_err().to_string().len() < 1000);
}

#[test]
fn a_pass_that_panics_is_named() {
    let mut registry = Registry::new();
    registry.add_pass(PassDef::new("rash", "", |_: &mut Graph, _: &OpRegistry| panic!("too {}", "soon"))).unwrap();
    registry.schedule(Position::Begin, &["rash"]).unwrap();
    let error = load(parse("graph(%x: f32[N]) { return %x }"), registry).err().unwrap();
    assert_eq!(error.to_string(), "pass \"rash\": panicked: too soon");
}

#[test]
fn the_observer_sees_each_change() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let observer = move |pass: &PassReport| {
        log.lock().unwrap().push(format!("{} {} {}", pass.name, pass.before.node_count(), pass.after.node_count()));
        Ok(())
    };
    let graph = parse("graph(%x: f32[N]) { %e = Exp(%x) %s = Sigmoid(%x) %y = Mul(%x, %s) return %y }");
    Model::from_graph(graph, &Options { observer: Some(Arc::new(observer)), ..Options::default() }).unwrap();
    assert_eq!(*seen.lock().unwrap(), ["dce 3 2", "recognise-activations 2 1"]);
}
