//! Losses, and the optimisers of the training preview.

use super::prelude::*;

pub(super) const TABLE: Table = &[
    ("NegativeLogLikelihoodLoss", |n| one(likelihood_loss(n, n.input(0).widened())?)),
    ("SoftmaxCrossEntropyLoss", cross_entropy),
    ("ai.onnx.preview.training::Adagrad", adagrad),
    ("ai.onnx.preview.training::Adam", adam),
    ("ai.onnx.preview.training::Momentum", momentum),
];

fn cross_entropy<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let log_probabilities = n.input(0).widened().apply(LogSoftmax { axis: 1 });
    all([likelihood_loss(n, log_probabilities)?, log_probabilities.cast(n.input(0).dtype())])
}

fn likelihood_loss<'b>(n: &OnnxNode<'b>, log_probabilities: Expr<'b>) -> Result<Expr<'b>> {
    let operands = [log_probabilities, n.input(1), n.input(2).widened()];
    let [losses, weights] = label_losses(operands, n.attr("ignore_index")?);
    let total = |x: Expr<'b>| x.apply(ReduceSum { keep_dims: false });
    let loss = match n.choice("reduction", &[("mean", Some(true)), ("sum", Some(false)), ("none", None)])? {
        Some(true) => total(losses) / total(weights),
        Some(false) => total(losses),
        None => losses,
    };
    Ok(loss.cast(n.input(0).dtype()))
}

/// What an optimiser updates one weight from.
struct Step<'b, const STATES: usize> {
    rate: Expr<'b>,
    /// How many steps came before.
    count: Expr<'b>,
    weight: Expr<'b>,
    /// The gradient, with that of the penalty on the weight's norm.
    gradient: Expr<'b>,
    states: [Expr<'b>; STATES],
}

/// The operands are the rate, the count, and then all weights, all gradients and all of each state. `update` gives one
/// weight and its states, and the outputs are grouped as the operands are.
fn optimise<'b, const STATES: usize>(
    n: &OnnxNode<'b>,
    update: impl Fn(Step<'b, STATES>) -> (Expr<'b>, [Expr<'b>; STATES]),
) -> Result<Exprs<'b>> {
    let (tensors, penalty) = (n.inputs().get(2..).unwrap_or_default(), n.attr_or("norm_coefficient", 0.0)?);
    let len = tensors.len() / (2 + STATES);
    ensure!(len > 0 && tensors.len() == len * (2 + STATES), "needs {} tensors for each weight", 2 + STATES);
    let step = |i: usize| {
        let (weight, states) = (tensors[i], std::array::from_fn(|state| tensors[(2 + state) * len + i]));
        let [rate, count] = n.first().map(|x| x.cast(weight.dtype()));
        update(Step { rate, count, weight, gradient: tensors[len + i] + weight * penalty, states })
    };
    let (weights, states): (Exprs, Vec<_>) = (0..len).map(step).unzip();
    all(weights.into_iter().chain((0..STATES).flat_map(|state| states.iter().map(move |own| own[state]))))
}

fn adagrad<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (decay, epsilon) = (n.attr_or("decay_factor", 0.0)?, n.attr_or("epsilon", 1e-6)?);
    optimise(n, |Step { rate, count, weight, gradient, states: [squares] }| {
        let squares = squares + square(gradient);
        (weight - rate / (count * decay + 1.0) * gradient / (squares.sqrt() + epsilon), [squares])
    })
}

fn adam<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (alpha, beta) = (n.attr_or("alpha", 0.9)?, n.attr_or("beta", 0.999)?);
    let (epsilon, shrinkage) = (n.attr_or("epsilon", 1e-6)?, n.attr_or("norm_coefficient_post", 0.0)?);
    optimise(n, |Step { rate, count, weight, gradient, states: [mean, squares] }| {
        let mean = mean * alpha + gradient * (1.0 - alpha);
        let squares = squares * beta + square(gradient) * (1.0 - beta);
        let [mean_bias, square_bias] = [alpha, beta].map(|keep| 1.0 - count.like(keep).pow(count.max(count.like(1.0))));
        let rate = count.like(0.0).less(count).select(rate * square_bias.sqrt() / mean_bias, rate);
        ((weight - rate * mean / (squares.sqrt() + epsilon)) * (1.0 - shrinkage), [mean, squares])
    })
}

fn momentum<'b>(n: &OnnxNode<'b>) -> Result<Exprs<'b>> {
    let (alpha, beta) = (n.attr::<f64>("alpha")?, n.attr::<f64>("beta")?);
    let looks_ahead = n.choice("mode", &[("standard", false), ("nesterov", true)])?;
    optimise(n, |Step { rate, count, weight, gradient, states: [velocity] }| {
        let velocity = velocity * alpha + count.like(0.0).less(count).select(gradient * beta, gradient);
        (weight - rate * if looks_ahead { gradient + velocity * alpha } else { velocity }, [velocity])
    })
}
