//! Chooses each layer's precision so that the model's error stays within a budget.

use porcini_tensor::Result;

use super::LayerPrecision;
use super::measure::Trials;

/// One rise in one layer's precision.
struct Step {
    layer: usize,
    to: LayerPrecision,
    /// The squared error that it removes, for each byte that it costs.
    worth: f64,
}

/// The next more exact precision, and about how many bytes a weight that costs, in memory or in time.
fn raised(precision: LayerPrecision) -> Option<(LayerPrecision, f64)> {
    match precision {
        LayerPrecision::Float => None,
        LayerPrecision::Weights(8) => Some((LayerPrecision::Float, 3.0)),
        _ => Some((LayerPrecision::Weights(8), 0.5)),
    }
}

/// Raises layers of `plan`, those that gain most for their cost first, until the error on the samples is small enough.
pub(super) fn fit(trials: &Trials, plan: Vec<LayerPrecision>, max_error: f64) -> Result<Vec<LayerPrecision>> {
    let fits = |plan: &[LayerPrecision]| Result::<_>::Ok(trials.bench.error(&trials.compile(plan)?)? <= max_error);
    if fits(&plan)? {
        return Ok(plan);
    }
    let mut steps = Vec::new();
    for (layer, &precision) in plan.iter().enumerate() {
        steps.extend(steps_of(trials, layer, precision)?);
    }
    // The sort is stable, so a layer's steps stay in their order.
    steps.sort_by(|a, b| b.worth.total_cmp(&a.worth));

    let after = |count: usize| {
        let mut plan = plan.clone();
        steps[..count].iter().for_each(|step| plan[step.layer] = step.to);
        plan
    };
    // After all the steps it is the float model. Any other answer has been measured.
    let (mut too_few, mut enough) = (0, steps.len());
    while too_few + 1 < enough {
        let middle = too_few.midpoint(enough);
        if fits(&after(middle))? { enough = middle } else { too_few = middle }
    }
    Ok(after(enough))
}

/// The steps that take a layer from `precision` to floats.
fn steps_of(trials: &Trials, layer: usize, mut precision: LayerPrecision) -> Result<Vec<Step>> {
    // The errors of different layers are nearly independent, so their squares add.
    let square = |precision| match precision {
        LayerPrecision::Float => Ok(0.0),
        _ => trials.alone(layer, precision).map(|error| error.min(1e6).powi(2)),
    };
    let (mut before, mut rises) = (square(precision)?, Vec::new());
    while let Some((to, cost)) = raised(precision) {
        let after = square(to)?;
        rises.push((to, before - after, cost));
        (precision, before) = (to, after);
    }
    // A step is worth as much as the best run of steps that it begins, and no more than the one before it.
    let weights = trials.quantiser.layers[layer].weight.len() as f64;
    let (mut worth, mut steps) = (f64::INFINITY, Vec::new());
    for (start, &(to, ..)) in rises.iter().enumerate() {
        let runs = rises[start..].iter().scan((0.0, 0.0), |(gains, costs), (_, gain, cost)| {
            (*gains, *costs) = (*gains + gain, *costs + cost);
            Some(*gains / *costs / weights)
        });
        worth = runs.fold(f64::NEG_INFINITY, f64::max).min(worth);
        steps.push(Step { layer, to, worth });
    }
    Ok(steps)
}
