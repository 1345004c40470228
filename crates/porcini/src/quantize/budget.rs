//! Chooses each layer's precision so that the model's error stays within a budget.

use porcini_tensor::Result;

use super::LayerPrecision;
use super::measure::Trials;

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
    for (number, layer) in trials.quantiser.layers.iter().enumerate() {
        // The errors of different layers are nearly independent, so their squares add.
        let square = |precision| match precision {
            LayerPrecision::Float => Ok(0.0),
            _ => trials.alone(number, precision).map(|error| error.min(1e6).powi(2)),
        };
        let (mut precision, mut before, mut own) = (plan[number], square(plan[number])?, Vec::<(f64, f64)>::new());
        while let Some((next, cost)) = raised(precision) {
            let after = square(next)?;
            own.push((before - after, cost));
            steps.push((0.0, number, next));
            (precision, before) = (next, after);
        }
        // A step is worth as much as the best run of steps that it begins, and no more than the one before it.
        let (first, mut ceiling) = (steps.len() - own.len(), f64::INFINITY);
        for start in 0..own.len() {
            let totals = own[start..].iter().scan((0.0, 0.0), |total, (gain, cost)| {
                *total = (total.0 + gain, total.1 + cost);
                Some(total.0 / total.1 / layer.weight.len() as f64)
            });
            ceiling = totals.fold(f64::NEG_INFINITY, f64::max).min(ceiling);
            steps[first + start].0 = ceiling;
        }
    }
    steps.sort_by(|a, b| b.0.total_cmp(&a.0));

    let after = |count: usize| {
        let mut plan = plan.clone();
        steps[..count].iter().for_each(|&(_, number, precision)| plan[number] = precision);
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
