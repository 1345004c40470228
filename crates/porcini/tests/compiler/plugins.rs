//! What only a host program can see of a native plug-in. `tests/test_plugins.py` has the rest.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use porcini::{Model, Options, Registry, Tensor};

use crate::support::*;

fn library(name: &str, source: &str, flags: &[&str]) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut cc = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    cc.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).args(["-shared", "-fPIC", "-Iinclude", source]);
    assert!(cc.args(flags).arg("-o").arg(&path).status().unwrap().success());
    path
}

#[test]
fn a_failed_load_leaves_the_registry_as_it_was() {
    let mut registry = Registry::new();
    let error = registry.load_plugin(library("clash.so", "tests/workout.c", &["-DTANH_FLAGS=0"])).unwrap_err();
    assert!(error.to_string().contains("Tanh"), "{error}");
    assert!(registry.ops().get("t::Affine").is_err());
}

#[test]
fn a_model_keeps_its_library_and_calls_it_without_allocating() {
    let mut registry = Registry::new();
    registry.load_plugin(library("kept.so", "tests/workout.c", &[])).unwrap();
    let options = Options { registry: Some(Arc::new(registry)), ..Options::default() };
    let text = r#"graph(%x: f32[N]) { %a = "t::Affine"(%x) {gain = 3.0} %y = "t::Affine"(%a) return %y }"#;
    let model = Model::from_graph(text.parse().unwrap(), &options).unwrap();
    drop(options);

    let x = [Tensor::new(&[2], &[1.0f32, -2.0]).unwrap()];
    assert_eq!(*run(&model, &x).unwrap()[0].values::<f32>().unwrap(), [6.0, -12.0]);
    let inputs = named(&model, &x);
    let needed = allocation_counter::measure(|| drop(Tensor::zeros(x[0].dtype(), &[2])));
    assert_eq!(allocation_counter::measure(|| drop(model.run(&inputs).unwrap())).count_total, needed.count_total);

    let is_mapped = || std::fs::read_to_string("/proc/self/maps").map(|maps| maps.contains("kept.so")).ok();
    assert_ne!(is_mapped(), Some(false));
    drop(model);
    assert_ne!(is_mapped(), Some(true));
}
