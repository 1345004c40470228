//! Adds an operator, and a pass that fuses a pattern into it.

use std::sync::Arc;

use porcini::ops::{Implementation, Operator};
use porcini::transform::{PassDef, Position, editing};
use porcini::{Model, Options, Registry, Result, Tensor};

fn main() -> Result<()> {
    let scale = Implementation::writing(|call, outputs| {
        let (x, gain) = (call.input::<f32>(0)?, call.input::<f32>(1)?[0]);
        outputs[0].values::<f32>()?.iter_mut().zip(x).for_each(|(y, x)| *y = x * gain);
        Ok(())
    });
    let fuse = editing(|graph| {
        graph.rewrite("Mul(x, const gain)", |b, found| {
            let (x, gain) = (b.expr(found["x"]), b.expr(found["gain"]));
            (gain.ty().rank() == Some(0)).then(|| b.op("lab::Scale", &[x, gain]))
        })
    });
    let mut registry = Registry::new();
    registry.add_op(Operator::new("lab::Scale", &["x", "gain"]).const_input("gain").kernel(scale))?;
    registry.add_pass(PassDef::new("fuse-scale", "Finds products with one constant.", fuse))?;
    registry.schedule(Position::Begin, &["fuse-scale"])?;

    let options = Options { registry: Some(Arc::new(registry)), ..Options::default() };
    let model = Model::build(&options, |b| {
        b.output("y", (b.input("x", "f32[N]".parse()?) * 2.0).relu());
        Ok(())
    })?;
    let outputs = model.run(&[("x", &Tensor::new(&[3], &[-1.0f32, 0.5, 2.0])?)])?;
    let ops: Vec<&str> = model.graph().nodes().map(|(_, node)| &*node.op).collect();
    println!("{ops:?} give {:?}", outputs["y"].values::<f32>()?);
    Ok(())
}
