//! Symbolic sizes: polynomials with integer coefficients, kept in one canonical form so that `==` proves equality.

use std::fmt;
use std::ops::{Add, Mul, Neg, Sub};
use std::sync::Arc;

use smallvec::SmallVec;

use crate::Name;
use crate::word::Word;

/// The size of each axis, outermost first.
pub type Dims = SmallVec<[Dim; 4]>;

/// Larger expressions become [`Dim::Unknown`], which keeps inference linear in the size of a graph.
const MAX_WEIGHT: usize = 96;

/// No tensor within the limits has a longer axis.
const MAX_SYMBOL: i64 = 1 << 40;

/// A size that is fixed for one run of a graph. It is never negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Symbol {
    /// Named by the model.
    Named(Name),
    /// Made up by a graph, for a size that has no name.
    Fresh(u32),
}

/// An integer that may depend on symbols: the size of an axis, or an element of a small integer tensor.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Dim {
    /// A plain number.
    Known(i64),
    /// An expression with at least one symbol.
    Expr(Arc<Sum>),
    /// Nothing is known. Two of these compare equal with `==` but need not be equal in a run: ask [`Dim::equals`].
    Unknown,
}

/// The terms of a [`Dim::Expr`], sorted, none of them zero and no two alike.
#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Sum {
    terms: Vec<Term>,
    weight: usize,
    /// Kept, since every comparison asks, and working it out visits each nested call.
    bounds: (i64, i64),
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Term {
    atoms: Vec<Atom>,
    factor: i64,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Atom {
    Symbol(Symbol),
    Call(Function, Vec<Dim>),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Function {
    Div,
    Min,
    Max,
    Broadcast,
}

impl Function {
    const ALL: [Self; 4] = [Self::Div, Self::Min, Self::Max, Self::Broadcast];

    fn name(self) -> &'static str {
        ["div", "min", "max", "broadcast"][self as usize]
    }

    fn apply(self, a: &Dim, b: &Dim) -> Dim {
        match self {
            Self::Div => a.div_floor(b),
            Self::Min => a.at_most(b),
            Self::Max => a.at_least(b),
            Self::Broadcast => a.broadcast(b).unwrap_or(Dim::Unknown),
        }
    }
}

/// How an expression is made of two simpler ones. See [`Dim::split`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DimOp {
    /// The sum.
    Add,
    /// The difference.
    Sub,
    /// The product.
    Mul,
    /// [`Dim::div_floor`].
    Div,
    /// [`Dim::at_most`].
    Min,
    /// [`Dim::at_least`].
    Max,
    /// [`Dim::broadcast`].
    Broadcast,
}

impl Dim {
    /// The symbol with this name.
    pub fn named(name: &str) -> Self {
        Symbol::Named(name.into()).into()
    }

    /// The number, if it is known.
    pub fn known(&self) -> Option<i64> {
        if let Self::Known(value) = self { Some(*value) } else { None }
    }

    /// The number, if it is known and not negative.
    pub fn size(&self) -> Option<usize> {
        self.known()?.try_into().ok()
    }

    /// How to show this to a user: a symbol's own name with no quotes, or else the text form.
    pub fn label(&self) -> String {
        if let Some(Symbol::Named(name)) = self.as_symbol() { name.to_string() } else { self.to_string() }
    }

    /// Whether this is known to be `value`.
    pub fn is(&self, value: i64) -> bool {
        self.known() == Some(value)
    }

    /// The symbol, if this is nothing more than one.
    pub fn as_symbol(&self) -> Option<&Symbol> {
        if let Atom::Symbol(symbol) = self.as_atom()? { Some(symbol) } else { None }
    }

    /// The product of some sizes.
    pub fn product<'a>(dims: impl IntoIterator<Item = &'a Dim>) -> Self {
        dims.into_iter().fold(Self::Known(1), |product, dim| &product * dim)
    }

    /// Whether the two are equal in every run, in none, or (`None`) that cannot be told.
    pub fn equals(&self, other: &Self) -> Option<bool> {
        if let (Self::Known(a), Self::Known(b)) = (self, other) {
            return Some(a == b);
        }
        match (self - other).bounds() {
            (0, 0) => Some(true),
            (low, high) => (low > 0 || high < 0).then_some(false),
        }
    }

    /// Whether this is at most `other` in every run, in none, or (`None`) that cannot be told.
    pub fn is_at_most(&self, other: &Self) -> Option<bool> {
        let ((low, high), (other_low, other_high)) = (self.bounds(), other.bounds());
        if high <= other_low || low > other_high {
            return Some(high <= other_low);
        }
        let (least_gap, greatest_gap) = (other - self).bounds();
        (least_gap >= 0 || greatest_gap < 0).then_some(least_gap >= 0)
    }

    /// The smaller of the two.
    pub fn at_most(&self, other: &Self) -> Self {
        self.ordered(other).map_or_else(|| Self::symmetric(Function::Min, self, other), |(low, _)| low.clone())
    }

    /// The larger of the two.
    pub fn at_least(&self, other: &Self) -> Self {
        self.ordered(other).map_or_else(|| Self::symmetric(Function::Max, self, other), |(_, high)| high.clone())
    }

    fn ordered<'a>(&'a self, other: &'a Self) -> Option<(&'a Self, &'a Self)> {
        [(self, other), (other, self)].into_iter().find(|(low, high)| low.is_at_most(high) == Some(true))
    }

    /// The size that two axes broadcast to, or `None` if they cannot.
    pub fn broadcast(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Known(1), dim) | (dim, Self::Known(1)) => Some(dim.clone()),
            (Self::Known(a), Self::Known(b)) => (a == b).then(|| self.clone()),
            (known @ Self::Known(_), _) | (_, known @ Self::Known(_)) => Some(known.clone()),
            _ => {
                let parts = |dim: &Self| dim.args(Function::Broadcast).map_or_else(|| vec![dim.clone()], <[_]>::to_vec);
                let mut all = [parts(self), parts(other)].concat();
                all.sort();
                all.dedup();
                // `min(n, 512)`, a slice of a table of positions, is 1 only where `n` is, so it adds nothing to `n`.
                let capped = |dim: &Self| match dim.args(Function::Min) {
                    Some([Self::Known(cap), inner]) => *cap > 1 && all.contains(inner),
                    _ => false,
                };
                let mut kept: Vec<_> = all.iter().filter(|dim| !capped(dim)).cloned().collect();
                Some(if kept.len() == 1 { kept.remove(0) } else { Self::call(Function::Broadcast, kept) })
            }
        }
    }

    /// The quotient, rounded down.
    pub fn div_floor(&self, divisor: &Self) -> Self {
        match (self, divisor) {
            (Self::Unknown, _) | (_, Self::Unknown | Self::Known(0)) => Self::Unknown,
            (_, Self::Known(negative @ ..0)) => (-self).div_floor(&-&Self::Known(*negative)),
            (Self::Known(a), Self::Known(b)) => Self::Known(a.div_euclid(*b)),
            (_, Self::Known(b)) => self.div_by_positive(*b),
            _ => self
                .div_exact(divisor)
                .unwrap_or_else(|| Self::call(Function::Div, vec![self.clone(), divisor.clone()])),
        }
    }

    /// The quotient, rounded up.
    pub fn div_ceil(&self, divisor: i64) -> Self {
        (self + &Self::Known(divisor - 1)).div_floor(&divisor.into())
    }

    /// The quotient, if the divisor is one term that divides each of this one's, or is equal to this.
    pub fn div_exact(&self, divisor: &Self) -> Option<Self> {
        if self == divisor && matches!(self, Self::Expr(_)) {
            return Some(Self::Known(1));
        }
        let (mut terms, divisor) = (self.terms()?, divisor.terms()?);
        let [divisor] = &divisor[..] else { return None };
        for term in &mut terms {
            (term.factor.checked_rem(divisor.factor)? == 0).then_some(())?;
            term.factor /= divisor.factor;
            for atom in &divisor.atoms {
                term.atoms.remove(term.atoms.iter().position(|own| own == atom)?);
            }
        }
        Some(Self::from_terms(terms))
    }

    fn div_by_positive(&self, divisor: i64) -> Self {
        let (mut whole, mut rest) = (Vec::new(), Vec::new());
        for Term { atoms, factor } in self.terms().unwrap_or_default() {
            if atoms.is_empty() || factor % divisor == 0 {
                rest.push(Term { atoms: Vec::new(), factor: factor.rem_euclid(divisor) });
                whole.push(Term { atoms, factor: factor.div_euclid(divisor) });
            } else {
                rest.push(Term { atoms, factor });
            }
        }
        let rest = Self::from_terms(rest);
        let offset = Self::Known(rest.constant_term());
        let quotient = match (&rest - &offset).args(Function::Div) {
            _ if rest.known().is_some() => Self::Known(0),
            // Strided layers nest divisions, and `(a / b + k) / c` is `(a + k * b) / (b * c)`.
            Some([a, b @ Self::Known(_)]) => (a + &(&offset * b)).div_floor(&(b * &divisor.into())),
            _ => Self::call(Function::Div, vec![rest, divisor.into()]),
        };
        &Self::from_terms(whole) + &quotient
    }

    /// This, with each symbol replaced by what `binding` gives for it.
    pub fn substitute(&self, binding: &dyn Fn(&Symbol) -> Dim) -> Self {
        let Self::Expr(sum) = self else { return self.clone() };
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(symbol) => binding(symbol),
            Atom::Call(function, args) => {
                let args = args.iter().map(|arg| arg.substitute(binding));
                args.reduce(|a, b| function.apply(&a, &b)).unwrap_or(Self::Unknown)
            }
        };
        let term = |term: &Term| term.atoms.iter().fold(Self::Known(term.factor), |product, a| &product * &atom(a));
        sum.terms.iter().fold(Self::Known(0), |total, t| &total + &term(t))
    }

    /// The last step in computing this, and its operands, unless this is a number or a symbol.
    pub fn split(&self) -> Option<(DimOp, Self, Self)> {
        let mut terms = self.terms().filter(|_| self.known().is_none())?;
        if terms.len() > 1 {
            let negative = terms.iter().position(|term| term.factor < 0);
            let (last, rest) = (Self::from_terms(vec![terms.remove(negative.unwrap_or(0))]), Self::from_terms(terms));
            return Some(if negative.is_some() { (DimOp::Sub, rest, -&last) } else { (DimOp::Add, rest, last) });
        }
        let Term { mut atoms, factor } = terms.pop()?;
        let product = |atoms| Self::from_terms(vec![Term { atoms, factor: 1 }]);
        match (factor, atoms.split_off(1)) {
            (1, others) if others.is_empty() => {}
            (1, others) => return Some((DimOp::Mul, product(atoms), product(others))),
            (_, others) => return Some((DimOp::Mul, product([atoms, others].concat()), factor.into())),
        }
        let Atom::Call(function, mut args) = atoms.pop()? else { return None };
        let op = [DimOp::Div, DimOp::Min, DimOp::Max, DimOp::Broadcast][function as usize];
        let last = args.pop()?;
        Some((op, args.into_iter().reduce(|a, b| function.apply(&a, &b))?, last))
    }

    /// Calls `visit` for each mention of a symbol.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        let Self::Expr(sum) = self else { return };
        for atom in sum.terms.iter().flat_map(|term| &term.atoms) {
            match atom {
                Atom::Symbol(symbol) => visit(symbol),
                Atom::Call(_, args) => args.iter().for_each(|arg| arg.for_each_symbol(visit)),
            }
        }
    }

    /// The least and the greatest value that this can take.
    pub fn bounds(&self) -> (i64, i64) {
        match self {
            Self::Known(value) => (*value, *value),
            Self::Unknown => (i64::MIN, i64::MAX),
            Self::Expr(sum) => sum.bounds,
        }
    }

    /// Applies the function that the text form calls `name`.
    pub(crate) fn call_named(name: &str, args: Vec<Dim>) -> Option<Self> {
        let function = Function::ALL.into_iter().find(|function| function.name() == name)?;
        args.into_iter().reduce(|a, b| function.apply(&a, &b))
    }

    fn symmetric(function: Function, a: &Self, b: &Self) -> Self {
        // Slices of slices nest clamps, and `max(max(c, x) + k, d)` is `max(x + k, max(c + k, d))`.
        if let (limit @ Self::Known(_), dim @ Self::Expr(_)) | (dim @ Self::Expr(_), limit @ Self::Known(_)) = (a, b) {
            let offset = Self::Known(dim.constant_term());
            if let Some([inner_limit @ Self::Known(_), inner]) = (dim - &offset).args(function) {
                return function.apply(&(inner + &offset), &function.apply(&(inner_limit + &offset), limit));
            }
        }
        let absorbs = |outer: &Self, inner| outer.args(function).is_some_and(|args| args.contains(inner));
        match () {
            () if absorbs(a, b) => a.clone(),
            () if absorbs(b, a) => b.clone(),
            () => Self::call(function, vec![a.min(b).clone(), a.max(b).clone()]),
        }
    }

    fn call(function: Function, args: Vec<Dim>) -> Self {
        if args.contains(&Self::Unknown) {
            return Self::Unknown;
        }
        Self::from_terms(vec![Term { atoms: vec![Atom::Call(function, args)], factor: 1 }])
    }

    fn as_atom(&self) -> Option<&Atom> {
        let Self::Expr(sum) = self else { return None };
        match &sum.terms[..] {
            [Term { atoms, factor: 1 }] if atoms.len() == 1 => atoms.first(),
            _ => None,
        }
    }

    fn args(&self, function: Function) -> Option<&[Dim]> {
        match self.as_atom()? {
            Atom::Call(called, args) if *called == function => Some(args),
            _ => None,
        }
    }

    fn constant_term(&self) -> i64 {
        self.terms().unwrap_or_default().iter().find(|term| term.atoms.is_empty()).map_or(0, |term| term.factor)
    }

    fn terms(&self) -> Option<Vec<Term>> {
        match self {
            Self::Known(factor) => Some(vec![Term { atoms: Vec::new(), factor: *factor }]),
            Self::Expr(sum) => Some(sum.terms.clone()),
            Self::Unknown => None,
        }
    }

    fn from_terms(mut unsorted: Vec<Term>) -> Self {
        unsorted.sort();
        let mut terms: Vec<Term> = Vec::with_capacity(unsorted.len());
        for term in unsorted {
            match terms.last_mut() {
                Some(last) if last.atoms == term.atoms => match last.factor.checked_add(term.factor) {
                    Some(factor) => last.factor = factor,
                    None => return Self::Unknown,
                },
                _ => terms.push(term),
            }
        }
        terms.retain(|term| term.factor != 0);
        let weight = terms.iter().flat_map(|term| &term.atoms).map(Atom::weight).sum();
        match weight {
            0 => Self::Known(terms.first().map_or(0, |term| term.factor)),
            1..=MAX_WEIGHT => Self::Expr(Arc::new(Sum::new(terms, weight))),
            _ => Self::Unknown,
        }
    }
}

impl Sum {
    fn new(terms: Vec<Term>, weight: usize) -> Self {
        let (low, high) = terms
            .iter()
            .map(Term::bounds)
            .fold((0i128, 0i128), |total, term| (total.0.saturating_add(term.0), total.1.saturating_add(term.1)));
        let fit = |bound: i128| bound.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        Self { terms, weight, bounds: (fit(low), fit(high)) }
    }
}

impl Term {
    fn bounds(&self) -> (i128, i128) {
        let factor = i128::from(self.factor);
        self.atoms.iter().map(Atom::bounds).fold((factor, factor), |(low, high), atom| {
            let corners = [low, high].map(|x| [atom.0, atom.1].map(|y| x.saturating_mul(y.into())));
            corners.as_flattened().iter().fold((i128::MAX, i128::MIN), |(low, high), &x| (low.min(x), high.max(x)))
        })
    }
}

impl Atom {
    fn weight(&self) -> usize {
        let Self::Call(_, args) = self else { return 1 };
        1 + args.iter().map(|arg| if let Dim::Expr(sum) = arg { sum.weight } else { 0 }).sum::<usize>()
    }

    fn bounds(&self) -> (i64, i64) {
        let Self::Call(function, args) = self else { return (0, MAX_SYMBOL) };
        let (a, b) = (args[0].bounds(), args[1].bounds());
        match function {
            Function::Div if b.0 == b.1 && b.0 > 0 => (a.0.div_euclid(b.0), a.1.div_euclid(b.0)),
            Function::Div if a.0 >= 0 && b.0 >= 0 => (0, a.1),
            Function::Div => (i64::MIN, i64::MAX),
            Function::Min => (a.0.min(b.0), a.1.min(b.1)),
            Function::Max => (a.0.max(b.0), a.1.max(b.1)),
            Function::Broadcast => (0, MAX_SYMBOL),
        }
    }
}

impl Add for &Dim {
    type Output = Dim;

    fn add(self, other: Self) -> Dim {
        match (self, other) {
            (Dim::Known(a), Dim::Known(b)) => a.checked_add(*b).map_or(Dim::Unknown, Dim::Known),
            (Dim::Known(0), dim) | (dim, Dim::Known(0)) => dim.clone(),
            _ => self.terms().zip(other.terms()).map_or(Dim::Unknown, |(a, b)| Dim::from_terms([a, b].concat())),
        }
    }
}

impl Mul for &Dim {
    type Output = Dim;

    fn mul(self, other: Self) -> Dim {
        let expanded = || {
            let (left, right) = (self.terms()?, other.terms()?);
            let products = left.iter().flat_map(|a| right.iter().map(move |b| (a, b))).map(|(a, b)| {
                let mut atoms = [&a.atoms[..], &b.atoms].concat();
                atoms.sort();
                Some(Term { atoms, factor: a.factor.checked_mul(b.factor)? })
            });
            products.collect::<Option<_>>().map(Dim::from_terms)
        };
        match (self, other) {
            (Dim::Known(a), Dim::Known(b)) => a.checked_mul(*b).map_or(Dim::Unknown, Dim::Known),
            (Dim::Known(1), dim) | (dim, Dim::Known(1)) => dim.clone(),
            _ => expanded().unwrap_or(Dim::Unknown),
        }
    }
}

impl Neg for &Dim {
    type Output = Dim;

    fn neg(self) -> Dim {
        self * &Dim::Known(-1)
    }
}

impl Sub for &Dim {
    type Output = Dim;

    fn sub(self, other: Self) -> Dim {
        self + &-other
    }
}

impl From<i64> for Dim {
    fn from(value: i64) -> Self {
        Self::Known(value)
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        size.try_into().map_or(Self::Unknown, Self::Known)
    }
}

impl From<Symbol> for Dim {
    fn from(symbol: Symbol) -> Self {
        Self::from_terms(vec![Term { atoms: vec![Atom::Symbol(symbol)], factor: 1 }])
    }
}

impl fmt::Display for Symbol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Named(name) => Word::symbol(name).fmt(f),
            Self::Fresh(number) => write!(f, "?{number}"),
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sum = match self {
            Self::Known(value) => return write!(f, "{value}"),
            Self::Unknown => return f.write_str("?"),
            Self::Expr(sum) => sum,
        };
        let (constant, symbolic) = sum.terms.split_at(usize::from(sum.terms[0].atoms.is_empty()));
        for (i, Term { atoms, factor }) in symbolic.iter().chain(constant).enumerate() {
            let number = (factor.unsigned_abs() != 1 || atoms.is_empty()).then(|| factor.unsigned_abs().to_string());
            let factors = number.into_iter().chain(atoms.iter().map(|atom| match atom {
                Atom::Symbol(symbol) => symbol.to_string(),
                Atom::Call(function, args) => {
                    format!("{}({})", function.name(), args.iter().map(Dim::to_string).collect::<Vec<_>>().join(","))
                }
            }));
            let sign = if *factor < 0 { "-" } else { &"+"[..i.min(1)] };
            write!(f, "{sign}{}", factors.collect::<Vec<_>>().join("*"))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
