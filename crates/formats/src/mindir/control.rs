//! Calls. A choice of closures becomes an `If`, and a function that leads back to itself becomes a `Loop`.
//!
//! A loop's region evaluates its header until the path either calls the header again, which gives the next arguments,
//! or leaves the loop, which keeps the arguments as they were. After the loop the header is evaluated once more, without
//! the paths that go round. So `break`, `continue`, `return` and nesting need no cases of their own.

use porcini_ir::{Graph, MAX_NESTING, Type, ValueId};
use porcini_ops::builtin::{If, Loop};
use porcini_ops::{Expr, Exprs};
use porcini_tensor::{Context, DType, Result, Tensor, bail, ensure};
use rustc_hash::{FxHashMap, FxHashSet};

use super::scope::Scope;
use super::value::{Kind, Value};

/// What the calls that end a function mean.
#[derive(Clone, Default)]
pub(super) struct Tail {
    /// The header of the loop whose region this is, and its arguments in this iteration. The result is then a pair:
    /// whether to go on, and the next arguments.
    iteration: Option<(usize, Value)>,
    /// The headers of loops that have ended.
    ended: Vec<usize>,
    /// Whether this iteration has had an effect that must not be repeated.
    has_acted: bool,
}

impl Tail {
    /// The result of a path that does not go round.
    pub(super) fn leave(&self, result: Value) -> Result<Value> {
        let Some((_, arguments)) = &self.iteration else { return Ok(result) };
        ensure!(!self.has_acted, Unsupported: "a loop cannot end after a random or stateful operator in its last round");
        Value::tuple([flag(false)?, arguments.clone()])
    }
}

fn flag(value: bool) -> Result<Value> {
    Tensor::scalar(DType::Bool, i128::from(value)).map(Value::Constant)
}

/// The values of the graph among some leaves, once each.
fn captured<'v>(leaves: impl IntoIterator<Item = &'v Value>) -> Vec<ValueId> {
    let mut seen = FxHashSet::default();
    leaves.into_iter().filter_map(Value::computed).filter(|&value| seen.insert(value)).collect()
}

/// A region being built.
struct Region<'a> {
    scope: Scope<'a>,
    /// The inputs that come before the captures.
    leading: Vec<ValueId>,
    inward: FxHashMap<ValueId, ValueId>,
    outward: FxHashMap<ValueId, ValueId>,
}

impl<'a> Region<'a> {
    fn new(outer: &Scope<'a>, leading: &[Type], captures: &[ValueId]) -> Result<Self> {
        ensure!(outer.nesting < MAX_NESTING, Limit: "branches and loops nest more than {MAX_NESTING} deep");
        let (provenance, depth, nesting) = (outer.provenance.clone(), outer.depth + 1, outer.nesting + 1);
        let mut scope = Scope { provenance, depth, nesting, ..Scope::new(outer.program) };
        let types = leading.iter().chain(captures.iter().map(|&value| outer.graph.ty(value)));
        types.clone().for_each(|ty| scope.graph.reserve_symbols(ty));
        let mut inputs: Vec<_> = types.map(|ty| scope.graph.add_input("", ty.clone())).collect();
        outer.program.spend(inputs.len())?;
        scope.shared.extend(&inputs);
        let pairs = Vec::from_iter(captures.iter().copied().zip(inputs.split_off(leading.len())));
        let outward = pairs.iter().map(|&(outer, inner)| (inner, outer)).collect();
        Ok(Self { scope, leading: inputs, inward: pairs.into_iter().collect(), outward })
    }

    /// A value whose tensors have been captured, as the region sees it.
    fn inside(&self, value: &Value) -> Value {
        value.with_leaves(&mut value.leaves().into_iter().map(|leaf| match leaf {
            Value::Computed(outer) => self.inward.get(outer).map_or(Value::Never, |&inner| Value::Computed(inner)),
            _ => leaf.clone(),
        }))
    }

    /// A leaf as the graph around sees it, unless the region computes it.
    fn outside(&self, leaf: &Value) -> Option<Value> {
        let Value::Computed(inner) = leaf else { return Some(leaf.clone()) };
        self.outward.get(inner).copied().map(Value::Computed)
    }

    fn finish<'v>(mut self, results: impl IntoIterator<Item = &'v Value>) -> Result<Graph> {
        for result in results {
            let value = self.scope.tensor(result).at(|| "a result of a branch or a loop")?;
            self.scope.graph.add_output("", value);
        }
        Ok(self.scope.graph)
    }
}

fn exprs<'b>(b: &'b porcini_ops::Builder<'b>, values: &[ValueId]) -> Exprs<'b> {
    values.iter().map(|&value| b.expr(value)).collect()
}

impl<'a> Scope<'a> {
    pub(super) fn call(&mut self, callee: &Value, arguments: Vec<Value>, tail: &Tail) -> Result<Value> {
        let Value::Group(group) = callee else { bail!("{} cannot be called", callee.description()) };
        match (group.kind, &group.items[..]) {
            (Kind::Closure(function), bound) => self.call_function(function, [bound, &arguments].concat(), tail),
            (Kind::Choice, [Value::Computed(condition), then, otherwise]) => {
                self.branch(*condition, [then, otherwise], Value::tuple(arguments)?, tail)
            }
            _ => bail!("{} cannot be called", callee.description()),
        }
    }

    pub(super) fn call_function(&mut self, function: usize, arguments: Vec<Value>, tail: &Tail) -> Result<Value> {
        let program = self.program;
        let is_open = program.open_loops.borrow().contains(&function);
        match tail.iteration {
            _ if tail.ended.contains(&function) => Ok(Value::Never),
            Some((header, _)) if header == function => Value::tuple([flag(true)?, Value::tuple(arguments)?]),
            Some((header, _))
                if is_open || !(program.leads_to(function, header)? || arguments.iter().any(Value::has_function)) =>
            {
                tail.leave(Value::None)
            }
            _ if is_open => {
                let name = &program.functions[function].name;
                bail!(Unsupported: "the function {name:?} uses the result of calling itself, so it is no loop")
            }
            _ if program.leads_to(function, function)? => {
                program.open_loops.borrow_mut().push(function);
                let last = self.repeat(function, Value::tuple(arguments)?)?;
                let tail = Tail { ended: [&tail.ended[..], &[function]].concat(), ..tail.clone() };
                let result = self.inline(function, last.items().unwrap_or_default().to_vec(), &tail);
                program.open_loops.borrow_mut().pop();
                result
            }
            _ => self.inline(function, arguments, tail),
        }
    }

    /// One of two values that are both computed already.
    pub(super) fn select(&mut self, condition: &Value, values: [Value; 2]) -> Result<Value> {
        let (condition, captures) = (self.tensor(condition)?, captured(values.iter().flat_map(Value::leaves)));
        let side = |value| Region::new(self, &[], &captures).map(|region| (region.inside(value), region));
        self.join(condition, &captures, [side(&values[0])?, side(&values[1])?])
    }

    fn branch(&mut self, condition: ValueId, callees: [&Value; 2], arguments: Value, tail: &Tail) -> Result<Value> {
        let listed = |arguments: &Value| arguments.items().unwrap_or_default().to_vec();
        let tail = &Tail { has_acted: tail.has_acted || self.graph.is_stateful(), ..tail.clone() };
        if let Some(taken) = If::taken_branch(self.graph.ty(condition)) {
            return self.call(callees[taken], listed(&arguments), tail);
        }
        let kept = tail.iteration.as_ref().map(|(_, kept)| kept);
        let captures = captured(callees.into_iter().chain([&arguments]).chain(kept).flat_map(Value::leaves));
        let side = |outer: &Self, callee| -> Result<_> {
            let mut region = Region::new(outer, &[], &captures)?;
            let iteration = tail.iteration.as_ref().map(|(header, kept)| (*header, region.inside(kept)));
            let (callee, arguments) = (region.inside(callee), listed(&region.inside(&arguments)));
            Ok((region.scope.call(&callee, arguments, &Tail { iteration, ..tail.clone() })?, region))
        };
        let then = side(self, callees[0])?;
        if then.0 == Value::Never {
            return self.call(callees[1], listed(&arguments), tail);
        }
        match side(self, callees[1])? {
            (Value::Never, _) => self.call(callees[0], listed(&arguments), tail),
            otherwise => self.join(condition, &captures, [then, otherwise]),
        }
    }

    /// Adds an `If` for the parts in which two branches' results differ.
    fn join(&mut self, condition: ValueId, captures: &[ValueId], sides: [(Value, Region); 2]) -> Result<Value> {
        let [(a, then), (b, otherwise)] = sides;
        ensure!(a.is_grouped_like(&b), Unsupported: "one branch gives {}, and the other something else", a.description());
        let pairs = Vec::from_iter(a.leaves().into_iter().zip(b.leaves()));
        let common = |&(a, b): &(&Value, &Value)| then.outside(a).filter(|a| Some(a) == otherwise.outside(b).as_ref());
        let common: Vec<Option<Value>> = pairs.iter().map(common).collect();
        let differing = || pairs.iter().zip(&common).filter(|(_, common)| common.is_none()).map(|(pair, _)| *pair);
        let regions = vec![then.finish(differing().map(|it| it.0))?, otherwise.finish(differing().map(|it| it.1))?];
        let inputs = [&[condition], captures].concat();
        let mut results = self.build(|b| Ok(b.apply_all(If {}, &exprs(b, &inputs), regions)))?.into_iter();
        Ok(a.with_leaves(&mut common.into_iter().filter_map(|it| it.or_else(|| results.next().map(Value::Computed)))))
    }

    /// Adds a `Loop`, and gives the arguments with which its header is called last.
    fn repeat(&mut self, header: usize, first: Value) -> Result<Value> {
        let leaves = first.leaves();
        // An argument is taken to stay as it is until the region shows otherwise, so that weights are not carried.
        let mut carried: Vec<Option<Type>> = vec![None; leaves.len()];
        loop {
            let captures = captured(leaves.iter().zip(&carried).filter(|it| it.1.is_none()).map(|it| *it.0));
            let counters = [DType::I64, DType::Bool].map(|dtype| Type::fixed(dtype, &[]));
            let types = Vec::from_iter(counters.into_iter().chain(carried.iter().flatten().cloned()));
            let mut region = Region::new(self, &types, &captures)?;
            let now = replacing(&region.inside(&first), &carried, &region.leading[2..]);
            let tail = Tail { iteration: Some((header, now.clone())), ..Tail::default() };
            let outcome = region.scope.inline(header, now.items().unwrap_or_default().to_vec(), &tail)?;
            let Some([goes_on, next]) = outcome.items() else { bail!("a loop has no way on") };
            ensure!(next.is_grouped_like(&now), Unsupported: "a loop changes the length of a tuple or a list");

            let before = carried.clone();
            for (((ty, first), now), next) in carried.iter_mut().zip(&leaves).zip(now.leaves()).zip(next.leaves()) {
                if now != next {
                    let (first, next) = (self.tensor(first)?, region.scope.tensor(next)?);
                    let next = region.scope.graph.ty(next);
                    *ty = Some(ty.as_ref().unwrap_or(self.graph.ty(first)).join(next));
                }
            }
            if carried != before {
                continue;
            }
            let body = region.finish(std::iter::once(goes_on).chain(picking(next, &carried)))?;
            let results = self.build(|b| {
                let starts = picking(&first, &carried).map(|leaf| leaf.expr(b)).collect::<Result<Exprs>>()?;
                let inputs = [&[Expr::absent(b), b.scalar(DType::Bool, 1i128)], &starts[..], &exprs(b, &captures)];
                Ok(b.apply_all(Loop { carried: starts.len() }, &inputs.concat(), vec![body]))
            })?;
            return Ok(replacing(&first, &carried, &results));
        }
    }
}

/// The leaves that a loop carries.
fn picking<'v>(arguments: &'v Value, carried: &[Option<Type>]) -> impl Iterator<Item = &'v Value> {
    arguments.leaves().into_iter().zip(carried).filter(|(_, ty)| ty.is_some()).map(|(leaf, _)| leaf)
}

/// The arguments, with other values for those leaves.
fn replacing(arguments: &Value, carried: &[Option<Type>], values: &[ValueId]) -> Value {
    let mut values = values.iter().copied().map(Value::Computed);
    let leaves = arguments.leaves().into_iter().zip(carried);
    arguments
        .with_leaves(&mut leaves.filter_map(|(leaf, ty)| if ty.is_some() { values.next() } else { Some(leaf.clone()) }))
}
