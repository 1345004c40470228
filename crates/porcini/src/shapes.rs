//! Fixing the shapes of a model's inputs while it loads.

use std::collections::{HashMap, HashSet};

use porcini_formats::Imported;
use porcini_ir::{Dim, Graph, Name, Symbol, Type, ValueId};
use porcini_ops::infer_graph;
use porcini_tensor::{Context, Result, checked_len, ensure, error};

use crate::compile::Compiler;

/// Gives the model's inputs the shapes that the compiler was asked for, and works out every other type afresh.
pub(crate) fn fix(model: &mut Imported, compiler: &Compiler) -> Result<()> {
    if compiler.shapes.is_empty() {
        return Ok(());
    }
    let (graph, mut sizes, mut seen) = (&mut model.graph, HashMap::new(), HashSet::new());
    for (name, shape) in &compiler.shapes {
        ensure!(seen.insert(name), Input: "the shape of {name:?} is given twice");
        let input = input_named(graph, name)?;
        let declared = graph.ty(input);
        bind(declared, shape, name, &mut sizes).at(|| format!("the input {name:?} cannot have the shape {shape:?}"))?;
        graph.set_type(input, Type::fixed(declared.dtype, shape));
    }

    let size = |symbol: &Symbol| sizes.get(symbol).map_or_else(|| symbol.clone().into(), |&(size, _)| Dim::from(size));
    for input in graph.inputs().to_vec() {
        graph.set_type(input, graph.ty(input).substitute(&size)?);
    }
    for ty in model.declared_outputs.iter_mut().flatten().chain(model.overridable.iter_mut().map(|(_, ty)| ty)) {
        *ty = ty.substitute(&size)?;
    }
    infer_graph(graph, compiler.ops()).at(|| "with the given shapes")
}

fn input_named(graph: &Graph, name: &Name) -> Result<ValueId> {
    graph.inputs().iter().copied().find(|&input| graph.name(input) == Some(name)).ok_or_else(|| {
        let describe = |&input| Some(format!("{}: {}", graph.name(input)?.escape_debug(), graph.ty(input)));
        let takes: Vec<String> = graph.inputs().iter().filter_map(describe).collect();
        error!(Input: "there is no input {name:?} to give a shape to; the inputs are {}", takes.join(", "))
    })
}

/// Checks a shape against a declared type, and records each symbol's size with the input that settled it.
fn bind<'a>(
    declared: &Type,
    shape: &[usize],
    input: &'a Name,
    sizes: &mut HashMap<Symbol, (usize, &'a Name)>,
) -> Result<()> {
    let fits = |(dim, &size): (&Dim, &usize)| dim.size().is_none_or(|fixed| fixed == size);
    let is_admitted =
        declared.dims.as_ref().is_none_or(|dims| dims.len() == shape.len() && dims.iter().zip(shape).all(fits));
    ensure!(is_admitted && !declared.dtype.is_container(), Input: "the model declares it as {declared}");
    checked_len(declared.dtype, shape)?;
    for (dim, &size) in declared.dims.iter().flatten().zip(shape) {
        let Some(symbol) = dim.as_symbol() else { continue };
        let (earlier, other) = *sizes.entry(symbol.clone()).or_insert((size, input));
        ensure!(earlier == size, Input: "it is {declared}, and the shape of {other:?} makes {dim} {earlier}");
    }
    Ok(())
}
