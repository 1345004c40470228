//! Control flow. What a subgraph reads by name from outside becomes an explicit operand.

use porcini_ir::Graph;
use porcini_tensor::ErrorKind;

use super::container::{item, pack};
use super::prelude::*;

pub(super) const TABLE: Table = &[("If", branch), ("Loop", repeat)];

/// Exporters guard branches by shape, so one that makes no sense is an error only in a run that takes it.
fn branch<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let taken = If::taken_branch(&n.input(0).ty());
    let branches = ["then_branch", "else_branch"].map(|name| n.region(name, &[]));
    let region = |index: usize| match (&branches[index], &branches[1 - index]) {
        (Err(fault), Ok(other))
            if taken.map_or(matches!(fault.kind(), ErrorKind::Invalid | ErrorKind::Input), |taken| taken != index) =>
        {
            let shapeless = |ty: Type| Type { dims: None, ..ty.without_value() }.to_string();
            let fail = Fail { message: fault.to_string(), types: result_types(other).map(shapeless).collect() };
            // The absent input lends the region's builder even if there are no captures.
            n.b.region(types(&n.captures()).map(Some).chain([None]), |inputs| {
                Ok(inputs[0].builder().apply_all(fail, &[], Vec::new()))
            })
        }
        (region, _) => region.clone(),
    };
    Ok(n.b.apply_all(If {}, &[&[n.input(0)], &n.captures()[..]].concat(), vec![region(0)?, region(1)?]))
}

fn repeat<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let ([trips, condition], carried) = (n.first(), n.inputs().get(2..).unwrap_or_default());
    // The body may take the iteration's number and the condition as lists of one.
    let shapes = [0, 1]
        .map(|index| if n.declared_input("body", index).and_then(|ty| ty.rank()) == Some(1) { &[1][..] } else { &[] });
    let header = [Type::fixed(DType::I64, shapes[0]), Type::fixed(DType::Bool, shapes[1])];
    let body = loop_body(n, &header, carried, &[], 1)?;
    // An optional may be carried on as its item.
    let unwraps: Vec<bool> = types(carried)
        .zip(result_types(&body).skip(1))
        .map(|(a, b)| a.dtype == DType::Optional && b.dtype != a.dtype)
        .collect();
    // The standard would ignore the body's condition if the loop has none, but ONNX Runtime heeds it.
    let condition = condition.given().unwrap_or_else(|| n.b.scalar(DType::Bool, 1i128));
    let mut results = build_loop(n.b, trips, condition, carried, &n.captures(), |inputs| {
        let (b, mut inputs) = (inputs[0].builder(), inputs.to_vec());
        inputs.iter_mut().zip(shapes).for_each(|(x, shape)| *x = x.unsqueeze(&[0][..shape.len()]));
        let mut results = b.inline(&body, &inputs)?;
        results
            .iter_mut()
            .skip(1)
            .zip(&unwraps)
            .filter(|(_, unwraps)| **unwraps)
            .for_each(|(x, _)| *x = pack(b, DType::Optional, &[*x]));
        Ok(results)
    })?;
    results.iter_mut().zip(&unwraps).filter(|(_, unwraps)| **unwraps).for_each(|(x, _)| *x = item(*x, 0));
    Ok(results)
}

/// The subgraph `body`, read for types that the carried values have in every iteration. Its inputs are `before`, the
/// carried values and `after`, and its results have the next carried values from `first_result` on.
pub(super) fn loop_body(
    n: &OnnxNode,
    before: &[Type],
    carried: &[Expr],
    after: &[Type],
    first_result: usize,
) -> Result<Graph> {
    let mut carried: Vec<Type> = types(carried).map(|ty| sizeless(&ty)).collect();
    loop {
        let body = n.region("body", &[before, &carried, after].concat())?;
        ensure!(
            body.outputs().len() >= first_result + carried.len(),
            "the body must give {} carried values",
            carried.len()
        );
        let join =
            |(ty, next): (&Type, Type)| if ty.dtype == next.dtype { sizeless(&ty.join(&next)) } else { ty.clone() };
        let next: Vec<Type> = carried.iter().zip(result_types(&body).skip(first_result)).map(join).collect();
        if next == carried {
            return Ok(body);
        }
        n.allow_second_reading()?;
        carried = next;
    }
}
