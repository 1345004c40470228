//! Control flow. A region captures nothing implicitly: what it needs from outside is among the node's operands.

use porcini_ir::Graph;
use porcini_tensor::Error;

use super::movement::join;
use super::prelude::*;
use crate::Op;

family!(primitive: [If, Loop, Fail]);

op! {
    /// Runs the first region if `condition` is true, and else the second. Both take `captures`.
    If(condition, captures: optional variadic) -> (results: variadic) {}

    /// Runs its region while `condition` holds, at most `trips` times.
    ///
    /// The region takes the iteration's number, the condition, the carried values and the captures. It gives the next
    /// condition, the next carried values, and values to be stacked. The results are the last carried values, then the
    /// stacks.
    Loop(trips: optional, condition: optional, operands: optional variadic) -> (results: variadic) {
        /// How many of the operands are carried. The rest are captures.
        carried: usize,
    }

    /// Ends the run with an error. It stands in for a branch that makes no sense for the model's shapes.
    Fail() -> (results: variadic): Stateful {
        /// The error's message.
        message: String,
        /// The types of the results that never come, in the text form.
        types: Vec<String>,
    }
}

fn require_flag(cx: &Infer, index: usize) -> Result<()> {
    cx.require(index, |dtype| dtype == DType::Bool, "a boolean")
}

fn is_true(flag: &Tensor) -> Result<bool> {
    Ok(flag.item::<i128>()? != 0)
}

impl If {
    /// The region that runs, if the condition is known.
    pub fn taken_branch(condition: &Type) -> Option<usize> {
        condition.as_constant().and_then(|flag| is_true(flag).ok()).map(|flag| usize::from(!flag))
    }

    /// A branch's results, and the fault that it would meet on these captures. Exporters guard branches by shape, so
    /// such a branch may never run. It is left typed for any shapes, and reports its fault if it does.
    fn infer_branch(cx: &mut Infer, index: usize, captures: &[Type]) -> Result<(Vec<Type>, Option<Error>)> {
        let shapeless: Vec<Type> = captures.iter().map(|ty| Type { dims: None, ..ty.without_value() }).collect();
        match cx.infer_region(index, captures) {
            Ok(results) => Ok((results, None)),
            Err(fault) if shapeless == captures => Err(fault),
            Err(fault) => {
                cx.infer_region(index, &shapeless).map(|results| (results, Some(fault.clone()))).or(Err(fault))
            }
        }
    }
}

impl Primitive for If {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require_regions(2)?;
        require_flag(cx, 0)?;
        let captures: Vec<Type> = cx.inputs_from(1).cloned().collect();
        // The other branch need not even make sense for these types.
        if let Some(taken) = Self::taken_branch(cx.input(0)) {
            return Ok(cx.infer_region(taken, &captures)?.into());
        }
        let always_fails = [0, 1].map(|index| cx.region(index).nodes().any(|(_, node)| Fail::of(node).is_some()));
        let [then, otherwise] = [0, 1].map(|index| Self::infer_branch(cx, index, &captures));
        let [(then, then_fault), (otherwise, otherwise_fault)] = [then?, otherwise?];
        let agree = then.iter().map(|ty| ty.dtype).eq(otherwise.iter().map(|ty| ty.dtype));
        ensure!(agree, "one branch gives {then:?} and the other {otherwise:?}");
        Ok(match (then_fault, otherwise_fault) {
            (Some(fault), Some(_)) => return Err(fault),
            (fault, _) if fault.is_some() || always_fails[0] => otherwise.iter().map(Type::without_value).collect(),
            (_, fault) if fault.is_some() || always_fails[1] => then.iter().map(Type::without_value).collect(),
            _ => then.iter().zip(&otherwise).map(|(a, b)| a.join(b)).collect(),
        })
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        cx.regions.run(usize::from(!is_true(cx.input(0))?), &cx.inputs_from(1).collect::<Vec<_>>())
    }
}

impl Primitive for Loop {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require_regions(1)?;
        cx.require(0, DType::is_int, "an integer")?;
        require_flag(cx, 1)?;
        let mut inputs = vec![Type::fixed(DType::I64, &[]), Type::fixed(DType::Bool, &[])];
        inputs.extend(cx.inputs_from(2).cloned());
        let carried = 2..self.carried.saturating_add(2);
        ensure!(carried.end <= inputs.len(), "carries {} values, but has {} operands", self.carried, inputs.len() - 2);
        inputs[carried.clone()].iter_mut().for_each(|ty| *ty = ty.without_value());
        // Nested searches for the carried types would take exponential time, so outer ones resume where they last ended.
        if loop_depth(cx.region(0)) >= 2 {
            let earlier = cx.region(0).inputs().iter().skip(2).map(|&input| cx.region(0).ty(input));
            inputs[carried.clone()]
                .iter_mut()
                .zip(earlier)
                .for_each(|(ty, earlier)| *ty = ty.join(&earlier.without_symbols()));
        }
        // Carried types only ever become less exact, so this ends.
        let results = loop {
            let results = cx.infer_region(0, &inputs)?;
            ensure!(results.len() > self.carried, "the body must give a condition and {} carried values", self.carried);
            let mut is_stable = true;
            for (ty, next) in inputs[carried.clone()].iter_mut().zip(&results[1..]) {
                ensure!(ty.dtype == next.dtype, "a carried value enters as {ty} and leaves as {next}");
                let joined = ty.join(next);
                is_stable &= joined == *ty;
                *ty = joined;
            }
            if is_stable {
                break results;
            }
        };
        let is_certain = |flag: &Type| If::taken_branch(flag) == Some(0);
        let only_counts = cx.optional(1).is_none_or(|condition| is_certain(condition) && is_certain(&results[0]));
        let trips = cx.optional(0).filter(|_| only_counts).and_then(|trips| trips.elements()?.pop());
        let trips = trips.map_or(Dim::Unknown, |trips| trips.at_least(&Dim::Known(0)));
        ensure!(results[1 + self.carried..].iter().all(|ty| !ty.dtype.is_container()), "only tensors can be stacked");
        let stacks = results[1 + self.carried..].iter().map(|ty| {
            // The stack of no iterations is empty, whatever its symbolic sizes would have been.
            let mut stack = ty.without_symbols();
            stack.dims.iter_mut().for_each(|dims| dims.insert(0, trips.clone()));
            stack
        });
        Ok(inputs[carried].iter().cloned().chain(stacks).collect())
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let trips = cx.optional(0).map_or(Ok(i128::MAX), Tensor::item)?;
        let mut proceed = cx.optional(1).map_or(Ok(true), is_true)?;
        let mut carried: Tensors = cx.inputs_from(2).take(self.carried).cloned().collect();
        let stack_types: Vec<Type> =
            (1 + self.carried..).map_while(|result| cx.regions.result_type(0, result)).collect();
        let mut stacks = vec![Vec::new(); stack_types.len()];
        let mut header = [Tensor::zeros(DType::I64, &[])?, Tensor::scalar(DType::Bool, 1i128)?];
        for iteration in 0..trips {
            if !proceed {
                break;
            }
            header[0].make_mut()?.copy_from_slice(&(iteration as i64).to_ne_bytes());
            let inputs: Vec<&Tensor> = header.iter().chain(&carried).chain(cx.inputs_from(2 + self.carried)).collect();
            let mut results = cx.regions.run(0, &inputs)?;
            stacks.iter_mut().zip(results.drain(1 + self.carried..)).for_each(|(stack, entry)| stack.push(entry));
            // Without a condition among the operands, the loop only counts.
            proceed = is_true(&results.remove(0))? || cx.optional(1).is_none();
            carried = results;
        }
        let stacks = stacks.iter().zip(&stack_types).map(|(entries, ty)| stack(entries, ty));
        carried.into_iter().map(Ok).chain(stacks).collect()
    }
}

impl Primitive for Fail {
    fn infer(&self, _: &mut Infer) -> Result<Types> {
        self.types.iter().map(|ty| ty.parse()).collect()
    }

    fn eval(&self, _: &Eval) -> Result<Tensors> {
        bail!(Input: "{}", self.message)
    }
}

/// How deeply loops nest within a graph.
fn loop_depth(graph: &Graph) -> usize {
    let depths = graph.nodes().flat_map(|(_, node)| {
        node.regions.iter().map(|region| loop_depth(region) + usize::from(*node.op == *Loop::NAME))
    });
    depths.max().unwrap_or(0)
}

/// Joins one value of each iteration along a new first axis.
fn stack(entries: &[Tensor], ty: &Type) -> Result<Tensor> {
    let Some(first) = entries.first() else {
        let sizes = ty.dims.iter().flatten().map(|dim| dim.size().unwrap_or(0));
        return Tensor::zeros(ty.dtype, &std::iter::once(0).chain(sizes).collect::<Vec<_>>());
    };
    let row = |entry: &Tensor| {
        ensure!(entry.shape() == first.shape(), "cannot stack {:?} on {:?}", entry.shape(), first.shape());
        entry.reshaped(&[&[1], entry.shape()].concat())
    };
    join(&entries.iter().map(row).collect::<Result<Vec<_>>>()?.iter().collect::<Vec<_>>(), 0)
}
