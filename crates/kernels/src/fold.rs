//! Folding a slice to one number, for the reductions, softmax and the norms.

use crate::simd::*;

/// An associative operation.
pub(crate) trait Fold {
    const IDENTITY: f32;
    /// What combines the results of several folds.
    type Merge: Fold;

    /// What an element counts as.
    #[inline(always)]
    fn term<V: Vector>(x: V) -> V {
        x
    }

    fn combine<V: Vector>(a: V, b: V) -> V;

    /// Combines the lanes of one vector.
    fn across<V: Vector>(lanes: V) -> f32;
}

macro_rules! folds {
    ($($(#[$doc:meta])* $name:ident: $identity:expr, |$a:ident, $b:ident| $combine:expr, |$v:ident| $across:expr;)*) => {$(
        $(#[$doc])*
        pub(crate) struct $name;

        impl Fold for $name {
            const IDENTITY: f32 = $identity;
            type Merge = Self;

            #[inline(always)]
            fn combine<V: Vector>($a: V, $b: V) -> V {
                $combine
            }

            #[inline(always)]
            fn across<V: Vector>($v: V) -> f32 {
                $across
            }
        }
    )*};
}

folds! {
    Sum: 0.0, |a, b| a + b, |v| v.reduce_sum();
    Product: 1.0, |a, b| a * b, |v| v.reduce_product();
    Max: f32::NEG_INFINITY, |a, b| a.maximum(b), |v| if v.is_nan().any_true() { f32::NAN } else { v.reduce_max() };
    Min: f32::INFINITY, |a, b| a.minimum(b), |v| if v.is_nan().any_true() { f32::NAN } else { v.reduce_min() };
    /// A quicker [`Max`] that may lose a NaN, for callers that will meet it again.
    LooseMax: f32::NEG_INFINITY, |a, b| a.max(b), |v| v.reduce_max();
}

/// The sum of squares.
pub(crate) struct Squares;

impl Fold for Squares {
    const IDENTITY: f32 = 0.0;
    type Merge = Sum;

    #[inline(always)]
    fn term<V: Vector>(x: V) -> V {
        x * x
    }

    #[inline(always)]
    fn combine<V: Vector>(a: V, b: V) -> V {
        Sum::combine(a, b)
    }

    #[inline(always)]
    fn across<V: Vector>(lanes: V) -> f32 {
        Sum::across(lanes)
    }
}

/// Independent accumulators, to hide the operation's latency.
const CHAINS: usize = 4;
/// Each block is folded from scratch, so that rounding errors grow with neither factor of a long length.
const BLOCK: usize = 4096;

/// Folds `map(x)`.
#[inline(always)]
pub(crate) fn fold_map<V: Vector, F: Fold>(x: &[f32], map: impl Fn(V) -> V) -> f32 {
    let mut total = V::of(F::IDENTITY);
    let (groups, rest) = x.split_at(x.len() - x.len() % (CHAINS * V::LANES));
    for block in groups.chunks(BLOCK) {
        let mut chains = [V::of(F::IDENTITY); CHAINS];
        for group in block.chunks_exact(CHAINS * V::LANES) {
            for chain in 0..CHAINS {
                chains[chain] = F::combine(chains[chain], map(V::load(&group[chain * V::LANES..])));
            }
        }
        let [a, b, c, d] = chains;
        total = F::combine(total, F::combine(F::combine(a, b), F::combine(c, d)));
    }
    for part in rest.chunks(V::LANES) {
        total = F::combine(total, map(V::load(part)).first_or(part.len(), F::IDENTITY));
    }
    F::across(total)
}

/// Folds `x`.
#[inline(always)]
pub(crate) fn fold<V: Vector, F: Fold>(x: &[f32]) -> f32 {
    fold_map::<V, F>(x, F::term)
}
