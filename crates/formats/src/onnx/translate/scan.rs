//! `Scan`, as a loop that counts.

use porcini_ir::Graph;

use super::control::loop_body;
use super::prelude::*;

pub(super) const TABLE: Table = &[("Scan", |n| if n.opset >= 9 { scan(n) } else { scan_batches(n) })];

/// The states, and the operands that are scanned.
fn split_operands<'a, 'b>(n: &OnnxNode, operands: &'a [Expr<'b>]) -> Result<(&'a [Expr<'b>], &'a [Expr<'b>])> {
    let count: usize = n.attr("num_scan_inputs")?;
    ensure!((1..=operands.len()).contains(&count), "cannot scan {count} of {} operands", operands.len());
    Ok(operands.split_at(operands.len() - count))
}

/// An attribute with an entry for each of `count` values, which are zeros by default.
fn per_value(n: &OnnxNode, name: &str, count: usize) -> Result<Vec<i64>> {
    let entries = n.attr_or(name, vec![0; count])?;
    ensure!(entries.len() == count, "`{name}` must have {count} entries, not {}", entries.len());
    Ok(entries)
}

/// `x` with one axis moved to another place.
fn move_axis(x: Expr<'_>, from: i64, to: i64) -> Result<Expr<'_>> {
    if from == to {
        return Ok(x);
    }
    let rank = x.rank()?;
    Ok(x.apply(Transpose::moving(rank, axis_index(from, rank)?, axis_index(to, rank)?)))
}

/// `x`, reversed along its first axis if `direction` says so.
fn directed(x: Expr<'_>, direction: i64) -> Result<Expr<'_>> {
    ensure!(matches!(direction, 0 | 1), "a direction must be 0 or 1, not {direction}");
    Ok(if direction == 0 {
        x
    } else {
        x.apply_with(Slice {}, &[-1, i64::MIN, 0, -1].map(|value| x.builder().ints(&[value])))
    })
}

/// The type of each entry along the first axis of `x`.
fn entry_type(x: Expr) -> Type {
    let mut ty = x.ty().without_value();
    ty.dims = ty.dims.map(|dims| dims.into_iter().skip(1).collect());
    ty
}

/// Runs `body` along the first axis of the rows, and gives the last states and the stacks.
fn run<'b>(body: &Graph, states: &[Expr<'b>], rows: &[Expr<'b>], captures: &[Expr<'b>]) -> Result<Exprs<'b>> {
    let (b, scanned) = (rows[0].builder(), states.len()..states.len() + rows.len());
    // The lengths must agree, and the shorter one's index is refused if they do not.
    let trips = rows.iter().skip(1).fold(rows[0].size(0), |longest, x| longest.max(x.size(0)));
    build_loop(b, trips, Expr::absent(b), states, &[rows, captures].concat(), |inputs| {
        let (iteration, mut operands) = (inputs[0], inputs[2..].to_vec());
        operands[scanned].iter_mut().for_each(|x| *x = x.gather(0, iteration));
        Ok(std::iter::once(inputs[1]).chain(iteration.builder().inline(body, &operands)?).collect())
    })
}

fn scan<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (states, scanned) = split_operands(n, n.inputs())?;
    let (axes, directions) =
        (per_value(n, "scan_input_axes", scanned.len())?, per_value(n, "scan_input_directions", scanned.len())?);
    let rows = (0..scanned.len())
        .map(|i| directed(move_axis(scanned[i], axes[i], 0)?, directions[i]))
        .collect::<Result<Exprs>>()?;
    let body = loop_body(n, &[], states, &rows.iter().copied().map(entry_type).collect::<Vec<_>>(), 0)?;
    let mut results = run(&body, states, &rows, &n.captures())?;
    let count = body.outputs().len() - states.len();
    let (axes, directions) = (per_value(n, "scan_output_axes", count)?, per_value(n, "scan_output_directions", count)?);
    for (i, stack) in results.iter_mut().skip(states.len()).enumerate() {
        *stack = move_axis(directed(*stack, directions[i])?, 0, axes[i])?;
    }
    Ok(results)
}

/// In opset 8 every operand starts with a batch axis, and each sample may have a length of its own.
fn scan_batches<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (lengths, operands) = (n.input(0), n.inputs().get(1..).unwrap_or_default());
    let (states, scanned) = split_operands(n, operands)?;
    let directions = per_value(n, "directions", scanned.len())?;
    let first_sample = |x: &Expr<'b>| x.gather(0, n.b.scalar(DType::I64, 0i128));
    let rows: Vec<Type> = scanned.iter().map(first_sample).map(entry_type).collect();
    let body = loop_body(n, &[], &states.iter().map(first_sample).collect::<Exprs>(), &rows, 0)?;

    let lengths = lengths.given().unwrap_or_else(|| scanned[0].size(1).expand(scanned[0].size(0)));
    let (states, count) = (states.len(), operands.len());
    let captures = [&[lengths], operands, &n.captures()].concat();
    build_loop(n.b, scanned[0].size(0), Expr::absent(n.b), &[], &captures, |inputs| {
        let (b, (operands, captures)) = (inputs[0].builder(), inputs[2..].split_at(1 + count));
        let sample: Exprs = operands.iter().map(|x| x.gather(0, inputs[0])).collect();
        let (length, scanned) = (sample[0].unsqueeze(&[0]), &sample[1 + states..]);
        let rows = scanned
            .iter()
            .zip(&directions)
            .map(|(x, &direction)| directed(x.slice_between(0, b.ints(&[0]), length), direction));
        let mut results = run(&body, &sample[1..1 + states], &rows.collect::<Result<Exprs>>()?, captures)?;
        for stack in results.iter_mut().skip(states) {
            let missing = Expr::concat(b, 0, &[scanned[0].size(0) - length, stack.sizes(1, END)]);
            *stack = Expr::concat(b, 0, &[*stack, stack.like(0.0).expand(missing)]);
        }
        Ok(std::iter::once(inputs[1]).chain(results).collect())
    })
}
