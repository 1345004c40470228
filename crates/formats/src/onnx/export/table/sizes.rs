//! Shapes, and arithmetic on them.

use porcini_ir::{DimOp, Symbol};

use super::prelude::*;

pub(super) const LINES: Lines = &[("Shape", ANY, shape), ("Sizes", ANY, sizes)];

fn shape<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    match n.input(0).dtype() {
        DType::Sequence => n.twin("SequenceLength").finish(Type::fixed(DType::I64, &[]), as_list).done(),
        DType::Optional => n.twin("OptionalHasElement").finish(Type::fixed(DType::Bool, &[]), as_list).done(),
        DType::Map => formula(n.b.ints(&[2])),
        _ => same(n),
    }
}

/// A stretch of a list of sizes that one node, or none, gives.
enum Run<'b> {
    Numbers(Vec<i64>),
    Axes(Expr<'b>, std::ops::Range<i64>),
    Computed(Expr<'b>),
}

impl<'b> Run<'b> {
    fn of(n: &OurNode<'b>, axes: &[usize], size: &Dim) -> Self {
        let axis = |x, axis: usize| Self::Axes(x, axis as i64..axis as i64 + 1);
        if let Some(&Symbol::Fresh(index)) = size.as_symbol() {
            return axis(n.input(index as usize), axes[index as usize]);
        }
        let in_graph = size.substitute(&|symbol| match symbol {
            &Symbol::Fresh(i) => {
                n.input(i as usize).ty().dims.map_or(Dim::Unknown, |dims| dims[axes[i as usize]].clone())
            }
            Symbol::Named(_) => Dim::Unknown,
        });
        match (size.known(), n.survey.earlier_axis(&n.node, &in_graph), size.split()) {
            (Some(number), ..) => Self::Numbers(vec![number]),
            (_, Some((x, own)), _) => axis(n.b.expr(x), own),
            (_, _, Some((op, a, b))) => {
                let truncates = a.bounds().0 >= 0 && b.bounds().0 >= 0;
                let [a, b] = [a, b].map(|part| Self::of(n, axes, &part).build(n));
                Self::Computed(match op {
                    DimOp::Add => a + b,
                    DimOp::Sub => a - b,
                    DimOp::Mul => a * b,
                    DimOp::Div if truncates => a / b,
                    DimOp::Div => (a - a % b) / b,
                    DimOp::Min => a.min(b),
                    DimOp::Max => a.max(b),
                    DimOp::Broadcast => a.equal(a.like(1.0)).select(b, a),
                })
            }
            _ => Self::Computed(n.b.fail(error!("the size {size} is not defined"))),
        }
    }

    fn build(self, n: &OurNode<'b>) -> Expr<'b> {
        match self {
            Self::Numbers(numbers) => n.b.ints(&numbers),
            Self::Axes(x, axes) => x.sizes(axes.start, axes.end),
            Self::Computed(size) => size,
        }
    }
}

fn sizes<'b>(n: &OurNode<'b>) -> Result<Form<'b>> {
    let Sizes { axes, values, shape, dtype } = n.op()?;
    let mut runs = Vec::new();
    for size in &values {
        match (runs.last_mut(), Run::of(n, &axes, size)) {
            (Some(Run::Numbers(numbers)), Run::Numbers(more)) => numbers.extend(more),
            (Some(Run::Axes(x, own)), Run::Axes(y, next)) if x.value() == y.value() && own.end == next.start => {
                own.end = next.end
            }
            (_, run) => runs.push(run),
        }
    }
    let parts: Exprs = runs.into_iter().map(|run| run.build(n)).collect();
    let list = if parts.is_empty() { n.b.ints(&[]) } else { Expr::concat(n.b, 0, &parts) };
    let shape = Vec::from_iter(shape.into_iter().map(|size| size as i64));
    formula(if shape.len() == 1 { list } else { list.reshape(&[n.b.ints(&shape)]) }.cast(dtype))
}
