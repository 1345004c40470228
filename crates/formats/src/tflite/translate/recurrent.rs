//! The recurrent layers.
//!
//! TFLite's LSTM clips and projects its states and normalises its gates, which the operator set's cannot, so its cell is
//! spelt out here. Quantised layers are worked out in floats.

use super::super::hybrid::Rounded;
use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("BIDIRECTIONAL_SEQUENCE_LSTM", bidirectional_lstm),
    ("BIDIRECTIONAL_SEQUENCE_RNN", bidirectional_rnn),
    ("LSTM", lstm_step),
    ("RNN", |n| one(rnn(n, n.real(0).unsqueeze(&[0]), 1, [0, 1], false)?.squeeze(&[0]))),
    ("SVDF", svdf),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", |n| over_time(n, n.flag(3)?, |x| one(lstm(n, x, &Ports::ALONE, false)?))),
    ("UNIDIRECTIONAL_SEQUENCE_RNN", |n| over_time(n, n.flag(0)?, |x| one(rnn(n, x, 1, [1, 2], false)?))),
];

/// Applies a layer that takes and gives (time, batch, features).
fn over_time<'b>(
    n: &Node<'b>,
    is_time_major: bool,
    layer: impl FnOnce(Expr<'b>) -> Result<Exprs<'b>>,
) -> Result<Exprs<'b>> {
    let swap = |x: Expr<'b>| if is_time_major { x } else { x.transpose([1, 0, 2]) };
    Ok(layer(swap(with_rank(n.real(0), 3)?))?.into_iter().map(swap).collect())
}

/// How a layer rounds what it multiplies by its weights: `None` for not at all, or else whether asymmetrically.
#[derive(Clone, Copy)]
struct Rounding(Option<bool>);

impl Rounding {
    fn read(n: &Node, weight: usize, slot: usize) -> Result<Self> {
        Ok(Self((n.input(0).dtype().is_float() && n.quantisation(weight).is_some()).then_some(n.flag(slot)?)))
    }

    fn dense<'b>(self, x: Expr<'b>, weight: Expr<'b>) -> Expr<'b> {
        dense(self.0.map_or(x, |is_asymmetric| Rounded::new(x, &[-1], is_asymmetric).real()), weight)
    }
}

/// A small cell costs less than a loop's turn does. Each copy packs its own weights, which must all stay in the cache.
fn is_unrolled(steps: i64, weights: &[Expr]) -> bool {
    const MAX_STEPS: i64 = 32;
    const MAX_WEIGHTS: i64 = 1 << 16;
    let is_small = |weight: &Expr| {
        weight.is_absent() || weight.ty().count().known().is_some_and(|count| count <= MAX_WEIGHTS / steps)
    };
    steps == 1 || ((2..=MAX_STEPS).contains(&steps) && weights.iter().all(is_small))
}

/// Runs a cell over the first axis of `x`. It takes one step of that, the states and the weights, of which some may be
/// absent. The results are the last states, then the first state at every step.
fn scan<'b, const S: usize, const W: usize>(
    x: Expr<'b>,
    states: [Expr<'b>; S],
    weights: [Expr<'b>; W],
    is_backward: bool,
    cell: impl for<'r> Fn(Expr<'r>, [Expr<'r>; S], [Expr<'r>; W]) -> [Expr<'r>; S],
) -> Result<([Expr<'b>; S], Expr<'b>)> {
    let (b, in_order) = (x.builder(), |x: Expr<'b>| if is_backward { reverse(x, &[0]) } else { x });
    if let Some(steps) = x.size(0).known_int().filter(|&steps| is_unrolled(steps, &weights)) {
        let (x, mut states) = (in_order(x), states);
        let outputs = (0..steps).map(|step| {
            states = cell(x.at(0, step), states, weights);
            states[0]
        });
        let y = in_order(stack(outputs, 0));
        return Ok((states, y));
    }
    let captures = Vec::from_iter([in_order(x)].into_iter().chain(weights.into_iter().filter_map(Expr::given)));
    let results = build_loop(b, x.size(0).only(), Expr::absent(b), &states, &captures, |inputs| {
        let (mut given, absent) = (inputs[3 + S..].iter().copied(), Expr::absent(inputs[0].builder()));
        let weights = weights.map(|weight| weight.given().and_then(|_| given.next()).unwrap_or(absent));
        let next = cell(inputs[2 + S].gather(0, inputs[0]), std::array::from_fn(|i| inputs[2 + i]), weights);
        Ok([inputs[1]].into_iter().chain(next).chain([next[0]]).collect())
    })?;
    let result = |index: usize| results.get(index).copied().unwrap_or(Expr::absent(b));
    Ok((std::array::from_fn(result), in_order(result(S))))
}

/// A state as (batch, features), for a sequence `x`. One that starts at zero suits any batch.
fn state<'b>(n: &Node<'b>, index: usize, x: Expr<'b>, features: Expr<'b>) -> Expr<'b> {
    n.real(index).reshape(&[n.b.ints(&[-1]), features]).expand(Expr::concat(n.b, 0, &[x.size(1), features]))
}

/// The weight, the recurrent weight, the bias and the state are the operands from `first` on.
fn rnn<'b>(
    n: &Node<'b>,
    x: Expr<'b>,
    first: usize,
    [activation, rounding]: [usize; 2],
    is_backward: bool,
) -> Result<Expr<'b>> {
    let (activation, rounding) = (Activation::read(n, activation)?, Rounding::read(n, first, rounding)?);
    let (x, recurrent) = (biased(rounding.dense(x, n.weight(first)), n.weight(first + 2)), n.weight(first + 1));
    let start = [state(n, first + 3, x, recurrent.size(1))];
    let ([last], y) =
        scan(x, start, [recurrent], is_backward, |x, [h], [weight]| [activation.apply(x + rounding.dense(h, weight))])?;
    n.write_state(first + 3, last)?;
    Ok(y)
}

/// The results of two directions, joined if the option in `slot` says so. Auxiliary operands start at `auxiliary`.
fn both_ways<'b>(n: &Node<'b>, results: [Expr<'b>; 2], slot: usize, auxiliary: usize) -> Result<Exprs<'b>> {
    let is_unused = |x: &Expr| x.is_absent() || x.ty().count().is(0);
    ensure!(n.inputs.iter().skip(auxiliary).all(is_unused), Unsupported: "an auxiliary input is not supported");
    if n.flag(slot)? { one(Expr::concat(n.b, -1, &results)) } else { Ok(results.into_iter().collect()) }
}

fn bidirectional_rnn<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    over_time(n, n.flag(0)?, |x| both_ways(n, [rnn(n, x, 1, [1, 3], false)?, rnn(n, x, 5, [1, 3], true)?], 2, 9))
}

/// Where one direction of an LSTM finds its operands, and the slot of its option about rounding.
struct Ports {
    /// Four weights, four recurrent weights, three peepholes, four biases, and a projection's weight and bias.
    weights: usize,
    states: usize,
    norms: Option<usize>,
    rounding: usize,
}

impl Ports {
    const ALONE: Self = Self { weights: 1, states: 18, norms: Some(20), rounding: 4 };
}

fn lstm_step<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    ensure!(n.choice(3)? == 0, Unsupported: "the basic kernel, with five operands, is not supported");
    one(lstm(n, n.real(0).unsqueeze(&[0]), &Ports::ALONE, false)?.squeeze(&[0]))
}

fn bidirectional_lstm<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let [forward, backward] =
        [(1, 35), (18, 37)].map(|(weights, states)| Ports { weights, states, norms: None, rounding: 5 });
    over_time(n, n.operator.options.flag(4, true)?, |x| {
        both_ways(n, [lstm(n, x, &forward, false)?, lstm(n, x, &backward, true)?], 3, 39)
    })
}

/// The gates are in the order input, forget, cell, output. Without an input gate, it is one less the forget gate.
fn lstm<'b>(n: &Node<'b>, x: Expr<'b>, ports: &Ports, is_backward: bool) -> Result<Expr<'b>> {
    let (activation, cell_clip, output_clip) = (Activation::read(n, 0)?, n.number(1)?, n.number(2)?);
    let (weight, absent) = (|offset: usize| n.weight(ports.weights + offset), Expr::absent(n.b));
    let (first_gate, rounding) =
        (usize::from(weight(0).is_absent()), Rounding::read(n, ports.weights + 1, ports.rounding)?);
    let joined = |start: usize| {
        Expr::concat(n.b, 0, &Vec::from_iter((start + first_gate..start + 4).map(|index| n.weight(index))))
    };
    let units = weight(1).size(0).known_int().ok_or_else(|| error!("the shapes of its weights must be known"))?;
    let is_diagonal = weight(5).ty().rank() == Some(1);
    ensure!(!is_diagonal, Unsupported: "diagonal recurrent weights are not supported");
    let (recurrent, bias) = (joined(ports.weights + 4), joined(ports.weights + 11));
    let norms = ports.norms.filter(|&first| !n.input(first + 1).is_absent()).map_or(absent, joined);
    let x = biased(rounding.dense(x, joined(ports.weights)), if norms.is_absent() { bias } else { absent });

    let start = [state(n, ports.states, x, recurrent.size(1)), state(n, ports.states + 1, x, n.b.ints(&[units]))];
    let output_grid = n.info(ports.states).and_then(Grid::of);
    let weights = [
        recurrent,
        weight(8),
        weight(9),
        weight(10),
        weight(15),
        weight(16),
        norms,
        norms.given().map_or(absent, |_| bias),
    ];
    let (last, y) = scan(x, start, weights, is_backward, |x, [h, c], weights| {
        let [recurrent, peep_input, peep_forget, peep_output, projection, projection_bias, norms, bias] = weights;
        let sums = x + rounding.dense(h, recurrent);
        let gate = |index: usize, peephole, c| {
            let start = (index - first_gate) as i64 * units;
            let part = |all| Expr::slice(all, -1, start, start + units);
            let sum = Expr::given(peephole).map_or(part(sums), |peephole| part(sums) + peephole * c);
            norms.given().map_or(sum, |_| {
                sum.apply_with(LayerNormalization { axis: -1, epsilon: 1e-8 }, &[part(norms), part(bias)])
            })
        };
        let clipped = |x, bound: f64| if bound > 0.0 { clamp(x, -bound, bound) } else { x };
        let forget = gate(1, peep_forget, c).sigmoid();
        let input = if first_gate == 0 { gate(0, peep_input, c).sigmoid() } else { 1.0 - forget };
        let c = clipped(forget * c + input * activation.apply(gate(2, Expr::absent(x.builder()), c)), cell_clip);
        let h = gate(3, peep_output, c).sigmoid() * activation.apply(c);
        let h = projection
            .given()
            .map_or(h, |weight| clipped(biased(rounding.dense(h, weight), projection_bias), output_clip));
        [output_grid.map_or(h, |grid| grid.centred(grid.nearest(h), DType::F32) * f64::from(grid.scale)), c]
    })?;
    last.into_iter().zip(ports.states..).try_for_each(|(state, index)| n.write_state(index, state))?;
    Ok(y)
}

/// Each filter remembers its last few responses, and weighs them. `rank` filters make one unit.
fn svdf<'b>(n: &Node<'b>) -> Result<Exprs<'b>> {
    let (rank, by_time) = (n.steps(&[0], 0)?[0] as i64, with_rank(n.weight(2), 2)?);
    let mut newest = Rounding::read(n, 1, 2)?.dense(n.real(0), n.weight(1));
    if let Some(grid) = n.info(4).and_then(Grid::of_any_width) {
        newest = grid.centred(grid.nearest(newest), DType::F32) * f64::from(grid.scale);
    }
    let older = n.real(4).reshape(&[newest.size(0), by_time.shape()]).slice(2, 1, END);
    let memory = Expr::concat(n.b, 2, &[older, newest.unsqueeze(&[2])]);
    n.write_state(4, memory)?;
    let terms = (memory * by_time).reshape(&[newest.size(0), n.b.ints(&[-1]), by_time.size(1) * rank as f64]);
    let y = biased(terms.sum(&[2]).squeeze(&[2]), n.weight(3));
    // The integer kernel leaves its activation to the result's range.
    one(if n.quantisation(0).is_some() { y } else { Activation::read(n, 1)?.apply(y) })
}
