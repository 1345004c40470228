//! When two tensors count as the same.

use porcini_ir::{Graph, Name, Type};
use porcini_tensor::{DType, Tensor};

/// How far an element may be from the expected one.
#[derive(Clone, Copy)]
pub(super) enum Tolerance {
    /// For floats, this fraction of its own size plus that of a typical element. Other types must be equal.
    Relative(f64),
    /// One step of a quantiser.
    Step,
    /// Any distance, as the elements are random.
    #[cfg_attr(not(feature = "formats"), expect(dead_code, reason = "only the cases in ONNX's layout need it"))]
    Any,
}

impl Tolerance {
    /// What rounding can do in a graph, which its narrowest arithmetic decides.
    pub(super) fn of(graph: &Graph) -> Self {
        let relative = |dtype| match dtype {
            DType::BF16 => 4e-2,
            DType::F16 => 5e-3,
            _ => 5e-4,
        };
        Self::Relative(graph.values().map(|value| relative(graph.ty(value).dtype)).fold(0.0, f64::max))
    }

    /// Describes how `actual` departs from `expected`, if it does.
    pub(super) fn difference(self, actual: &Tensor, expected: &Tensor) -> Option<String> {
        if (actual.dtype(), actual.shape()) != (expected.dtype(), expected.shape()) {
            return Some(format!("expected {}, got {}", Type::of(expected), Type::of(actual)));
        }
        if let (Ok(actual), Ok(expected)) = (actual.items(), expected.items()) {
            let mut pairs = actual.into_iter().zip(expected).enumerate();
            return pairs.find_map(|(index, (a, b))| Some(format!("item {index}: {}", self.difference(a, b)?)));
        }
        match self {
            Self::Any => None,
            _ if actual.dtype() == DType::String => {
                differing(actual.strings().ok()?, expected.strings().ok()?, PartialEq::eq)
            }
            Self::Relative(fraction) if actual.dtype().is_float() => floats(actual, expected, fraction),
            Self::Step if actual.dtype().is_float() && actual.dtype().size() == 1 => floats(actual, expected, 0.25),
            Self::Step => differing(actual.numbers::<f64>().ok()?, expected.numbers().ok()?, |a, b| {
                (a - b).abs() <= 1.0 || a == b || (a.is_nan() && b.is_nan())
            }),
            Self::Relative(_) => differing(actual.numbers::<i128>().ok()?, expected.numbers().ok()?, PartialEq::eq),
        }
    }
}

fn floats(actual: &Tensor, expected: &Tensor, fraction: f64) -> Option<String> {
    /// Where all that is expected is zero, cancellation leaves this much.
    const NOISE: f64 = 1e-6;
    let expected = expected.numbers::<f64>().ok()?;
    // The median, since a mask's huge values must not excuse errors in the rest.
    let mut sizes: Vec<f64> = expected.iter().map(|x| x.abs()).filter(|size| size.is_normal() && *size < 1e9).collect();
    let middle = sizes.len() / 2;
    let typical = if sizes.is_empty() { 0.0 } else { *sizes.select_nth_unstable_by(middle, f64::total_cmp).1 };
    differing(actual.numbers().ok()?, expected, |a, b| {
        a == b
            || (a.is_nan() && b.is_nan())
            || (b.is_finite() && (a - b).abs() <= fraction * (b.abs() + typical) + NOISE)
    })
}

fn differing<T: std::fmt::Debug>(actual: Vec<T>, expected: Vec<T>, agree: impl Fn(&T, &T) -> bool) -> Option<String> {
    let mut wrong = actual.iter().zip(&expected).enumerate().filter(|(_, (a, b))| !agree(a, b));
    let (index, (a, b)) = wrong.next()?;
    Some(format!("{} of {} elements differ, and element {index} is {a:?}, not {b:?}", 1 + wrong.count(), actual.len()))
}

/// What each of a graph's outputs should be.
pub(super) struct Expected(pub(super) Vec<(Name, Tensor, Tolerance)>);

impl Expected {
    pub(super) fn new(graph: &Graph, tensors: impl IntoIterator<Item = Tensor>) -> Self {
        let tolerance = Tolerance::of(graph);
        Self(
            graph
                .outputs()
                .iter()
                .zip(tensors)
                .map(|(output, tensor)| (output.name.clone(), tensor, tolerance))
                .collect(),
        )
    }

    /// The position of the first result that is wrong, and what is wrong with it.
    pub(super) fn first_difference(&self, results: &[Tensor]) -> Option<(usize, String)> {
        self.0.iter().zip(results).enumerate().find_map(|(index, ((name, expected, tolerance), actual))| {
            Some((index, format!("{name:?}: {}", tolerance.difference(actual, expected)?)))
        })
    }
}
