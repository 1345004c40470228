//! Recurrent layers: one product for the inputs of all steps, then a [`Loop`] over a cell.

use super::prelude::*;
use super::{Clip, HardSigmoid, LeakyRelu, Loop, MatMul, Slice, Softplus};
use crate::{Op, choice};

family!(composite: [RNN, GRU, LSTM]);

choice! {
    /// Which way a recurrent layer runs through time.
    Direction {
        /// From the first step.
        Forward = "forward",
        /// From the last step.
        Reverse = "reverse",
        /// Both ways, each with weights of its own.
        Bidirectional = "bidirectional",
    }
}

macro_rules! layers {
    ($($(#[doc = $doc:literal])+ $name:ident($($extra:ident),*) -> ($($state:ident),+) { $($own:tt)* })+) => {$(
        op! {
            $(#[doc = $doc])+
            ///
            /// `x` is (time, batch, inputs) and `y` (time, directions, batch, hidden). The rest lead with directions.
            $name(x, weight, recurrence, bias: optional, lengths: optional, initial_h: optional $(, $extra: optional)*) -> (y, $($state),+) {
                /// See [`Direction`].
                direction: Direction = Direction::Forward,
                /// The names of each direction's activations, as in ONNX, if not the usual ones.
                activations: Vec<String> = Vec::new(),
                /// The first parameter of each of those that takes one.
                activation_alpha: Vec<f64> = Vec::new(),
                /// The second parameter of each of those that takes two.
                activation_beta: Vec<f64> = Vec::new(),
                /// The bound on what an activation is given.
                clip: Option<f64>,
                $($own)*
            }
        }

        impl Composite for $name {
            fn expand<'b>(&self, b: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
                let parameters = [&self.activation_alpha[..], &self.activation_beta];
                let activations = activations(&self.activations, Self::ACTIVATIONS, parameters, self.direction, self.clip)?;
                layer(b, args, self, self.direction, &activations)
            }
        }
    )+};
}

layers! {
    /// Elman's recurrent layer.
    RNN() -> (h) {}

    /// Gated recurrent units, with the gates in the order update, reset, hidden.
    GRU() -> (h) {
        /// Whether the reset gate is applied after the recurrent product, as in cuDNN and PyTorch.
        linear_before_reset: bool = false,
    }

    /// Long short-term memory, with the gates in the order input, output, forget, cell.
    LSTM(initial_c, peepholes) -> (h, c) {
        /// Whether the forget gate is one less the input gate.
        input_forget: bool = false,
    }
}

/// One activation, with its parameters.
struct Activation {
    name: String,
    parameters: [f64; 2],
    clip: Option<f64>,
}

impl Activation {
    /// The defaults of the parameters that each activation takes.
    fn defaults(name: &str) -> &'static [f64] {
        match name {
            "leakyrelu" => &[0.01],
            "elu" | "thresholdedrelu" => &[1.0],
            "affine" => &[1.0, 0.0],
            "scaledtanh" => &[1.0, 1.0],
            "hardsigmoid" => &[0.2, 0.5],
            _ => &[],
        }
    }

    fn of<'b>(&self, x: Expr<'b>) -> Expr<'b> {
        let (x, [alpha, beta]) =
            (self.clip.map_or(x, |clip| x.apply_with(Clip {}, &[x.like(-clip), x.like(clip)])), self.parameters);
        match &*self.name {
            "sigmoid" => x.sigmoid(),
            "tanh" => x.tanh(),
            "relu" => x.relu(),
            "affine" => x * alpha + beta,
            "leakyrelu" => x.apply(LeakyRelu { alpha }),
            "thresholdedrelu" => x.like(alpha).less(x).select(x, x.like(0.0)),
            "scaledtanh" => (x * beta).tanh() * alpha,
            "hardsigmoid" => x.apply(HardSigmoid { alpha, beta }),
            "elu" => x.less(x.like(0.0)).select((x.min(x.like(0.0)).exp() - 1.0) * alpha, x),
            "softsign" => x / (x.abs() + 1.0),
            "softplus" => x.apply(Softplus {}),
            other => x.builder().fail(error!(Unsupported: "the activation {other:?} is not supported")),
        }
    }
}

fn activations(
    names: &[String],
    usual: &[&str],
    parameters: [&[f64]; 2],
    direction: Direction,
    clip: Option<f64>,
) -> Result<Vec<Activation>> {
    let count = usual.len() * if direction == Direction::Bidirectional { 2 } else { 1 };
    ensure!(names.is_empty() || names.len() >= count, "needs {count} activations, got {names:?}");
    let mut parameters = parameters.map(|list| list.iter().copied());
    let activation = |index: usize| {
        let name = names.get(index).map_or(usual[index % usual.len()], String::as_str).to_lowercase();
        let mut take = |i: usize| {
            Activation::defaults(&name).get(i).map_or(0.0, |&default| parameters[i].next().unwrap_or(default))
        };
        Activation { parameters: [take(0), take(1)], name, clip }
    };
    Ok((0..count).map(activation).collect())
}

/// What one step is given, for one direction.
struct Step<'b, 'a> {
    /// The input's product, plus its bias.
    input: Expr<'b>,
    states: &'a [Expr<'b>],
    recurrence: Expr<'b>,
    recurrent_bias: Expr<'b>,
    peepholes: Expr<'b>,
    hidden: i64,
    activations: &'a [Activation],
}

impl<'b> Step<'b, '_> {
    /// The part of a last axis that belongs to some gates.
    fn gates(&self, x: Expr<'b>, gates: std::ops::Range<i64>) -> Expr<'b> {
        x.slice(-1, gates.start * self.hidden, gates.end * self.hidden)
    }

    /// The recurrent product of `h` for some gates, plus its bias.
    fn recur(&self, h: Expr<'b>, gates: std::ops::Range<i64>) -> Expr<'b> {
        let weight = self.recurrence.slice(0, gates.start * self.hidden, gates.end * self.hidden);
        h.apply_with(BY_ROWS, &[weight]) + self.gates(self.recurrent_bias, gates)
    }
}

const BY_ROWS: MatMul = MatMul { transpose_a: false, transpose_b: true };

trait Cell: Op {
    const GATES: i64;
    const STATES: usize = 1;
    const ACTIVATIONS: &[&str];

    /// The next states, the output first.
    fn step<'b>(&self, step: &Step<'b, '_>) -> Vec<Expr<'b>>;
}

impl Cell for RNN {
    const GATES: i64 = 1;
    const ACTIVATIONS: &[&str] = &["tanh"];

    fn step<'b>(&self, step: &Step<'b, '_>) -> Vec<Expr<'b>> {
        vec![step.activations[0].of(step.recur(step.states[0], 0..1) + step.input)]
    }
}

impl Cell for GRU {
    const GATES: i64 = 3;
    const ACTIVATIONS: &[&str] = &["sigmoid", "tanh"];

    fn step<'b>(&self, step: &Step<'b, '_>) -> Vec<Expr<'b>> {
        let h = step.states[0];
        let gates = step.activations[0].of(step.recur(h, 0..2) + step.gates(step.input, 0..2));
        let (update, reset) = (step.gates(gates, 0..1), step.gates(gates, 1..2));
        let recalled = if self.linear_before_reset { reset * step.recur(h, 2..3) } else { step.recur(reset * h, 2..3) };
        vec![(1.0 - update) * step.activations[1].of(recalled + step.gates(step.input, 2..3)) + update * h]
    }
}

impl Cell for LSTM {
    const GATES: i64 = 4;
    const STATES: usize = 2;
    const ACTIVATIONS: &[&str] = &["sigmoid", "tanh", "tanh"];

    fn step<'b>(&self, step: &Step<'b, '_>) -> Vec<Expr<'b>> {
        let (sums, c) = (step.recur(step.states[0], 0..4) + step.input, step.states[1]);
        let gate = |index: i64, c: Expr<'b>| {
            let sum = step.gates(sums, index..index + 1);
            step.activations[0]
                .of(step.peepholes.given().map_or(sum, |all| sum + step.gates(all, index..index + 1) * c))
        };
        let input = gate(0, c);
        let forget = if self.input_forget { 1.0 - input } else { gate(2, c) };
        let c = forget * c + input * step.activations[1].of(step.gates(sums, 3..4));
        let squash = Activation { name: step.activations[2].name.clone(), clip: None, ..step.activations[2] };
        vec![gate(1, c) * squash.of(c), c]
    }
}

fn layer<'b, C: Cell>(
    b: &'b Builder,
    args: &[Expr<'b>],
    cell: &C,
    direction: Direction,
    activations: &[Activation],
) -> Result<Exprs<'b>> {
    ensure!(
        args[..3].iter().all(|x| x.ty().rank().is_none_or(|rank| rank == 3)),
        "the input and the weights must have three axes"
    );
    let reversed: &[bool] = match direction {
        Direction::Forward => &[false],
        Direction::Reverse => &[true],
        Direction::Bidirectional => &[false, true],
    };
    let (mut runs, dtype) = (Vec::new(), args[0].dtype());
    for (index, (&is_reversed, activations)) in
        reversed.iter().zip(activations.chunks(C::ACTIVATIONS.len())).enumerate()
    {
        let own = |x: &Expr<'b>| x.given().map_or(*x, |x| x.widened().gather(0, b.scalar(DType::I64, index as f64)));
        let operands: Vec<_> =
            args.iter().enumerate().map(|(i, x)| if i == 0 || i == 4 { x.widened() } else { own(x) }).collect();
        runs.push(run(&operands, cell, is_reversed, activations)?);
    }
    let joined = |result: usize| {
        let axis = i64::from(result == 0);
        Expr::concat(b, axis, &runs.iter().map(|run| run[result].unsqueeze(&[axis])).collect::<Vec<_>>()).cast(dtype)
    };
    Ok((0..=C::STATES).map(joined).collect())
}

/// One direction: the outputs of all steps, then the last states.
fn run<'b, C: Cell>(
    args: &[Expr<'b>],
    cell: &C,
    is_reversed: bool,
    activations: &[Activation],
) -> Result<Vec<Expr<'b>>> {
    let (x, recurrence, b) = (args[0], args[2], args[0].builder());
    let hidden = recurrence.dims()?.last().and_then(Dim::known);
    let hidden = hidden.ok_or_else(|| error!(Unsupported: "the hidden size must be known when the model loads"))?;
    let width = C::GATES * hidden;
    let bias = args[3].given().unwrap_or_else(|| x.like(0.0).expand(b.ints(&[2 * width])));
    let inputs = x.apply_with(BY_ROWS, &[args[1]]) + bias.slice(0, 0, width);
    let (time, state_shape) = (x.size(0), Expr::concat(b, 0, &[x.size(1), b.ints(&[hidden])]));
    let initial = |index: usize| args[5 + index].given().unwrap_or(x.like(0.0)).expand(state_shape);
    let states: Vec<_> = (0..C::STATES).map(initial).collect();
    let shared =
        [inputs, recurrence, bias.slice(0, width, 2 * width), args[4], args.get(7).copied().unwrap_or(Expr::absent(b))];

    // The next states and then the output, at a step that counts from where this direction starts.
    let advance = for_any_builder(|count, states, &[inputs, recurrence, recurrent_bias, lengths, peepholes]| {
        let now = if is_reversed { inputs.size(0).squeeze(&[0]) - 1.0 - count } else { count };
        let next = cell.step(&Step {
            input: inputs.gather(0, now),
            states,
            recurrence,
            recurrent_bias,
            peepholes,
            hidden,
            activations,
        });
        let is_live = lengths.given().map(|lengths| now.less(lengths.cast(DType::I64)).unsqueeze(&[1]));
        let previous = states.iter().copied().chain([inputs.like(0.0)]);
        next.iter()
            .chain(&next[..1])
            .zip(previous)
            .map(|(&new, old)| is_live.map_or(new, |live| live.select(new, old)))
            .collect()
    });
    let mut results = if x.ty().dims.is_some_and(|dims| dims[0].is(1)) {
        advance(b.scalar(DType::I64, 0.0), &states, &shared)
    } else {
        let header = [time.squeeze(&[0]), b.scalar(DType::Bool, 1.0)];
        let operands: Vec<_> = header.iter().chain(&states).chain(&shared).copied().collect();
        let types = header
            .iter()
            .chain(&states)
            .map(|x| Some(x.ty().without_value()))
            .chain(shared.iter().map(|x| x.given().map(Expr::ty)));
        let body = b.region(types, |inner| {
            let (states, shared) = inner[2..].split_at(C::STATES);
            let shared = shared.try_into().expect("the region has an input for each operand");
            Ok(std::iter::once(inner[1]).chain(advance(inner[0], states, shared)).collect())
        })?;
        let given = operands[2..].iter().filter_map(|operand| operand.given());
        let operands: Vec<_> = [header[0], Expr::absent(b)].into_iter().chain(given).collect();
        b.apply_all(Loop { carried: C::STATES }, &operands, vec![body]).into_vec()
    };
    let y = results.pop().unwrap_or(Expr::absent(b)).reshape(&[time, state_shape]);
    let backward = [-1, i64::MIN, 0, -1].map(|operand| b.ints(&[operand]));
    results.resize(C::STATES, Expr::absent(b));
    let states = results.into_iter().map(|state| state.reshape(&[state_shape]));
    Ok(std::iter::once(if is_reversed { y.apply_with(Slice {}, &backward) } else { y }).chain(states).collect())
}

/// Lets one closure build in a region and outside it.
fn for_any_builder<F: for<'b> Fn(Expr<'b>, &[Expr<'b>], &[Expr<'b>; 5]) -> Vec<Expr<'b>>>(closure: F) -> F {
    closure
}
