//! Checks gradients against finite differences.

use fastrand::Rng;
use porcini_ir::{Attr, Graph, Name, Type};
use porcini_ops::{Interpreter, OpRegistry, infer_graph};
use porcini_tensor::{DType, Result, Tensor, ensure, error};

use super::Mismatch;
use crate::Model;
use crate::gradient::lift;

impl Model {
    /// Compares [`Model::vjp`] with central differences of the reference, along a seeded direction for each float
    /// parameter and input, and gives the first that differs. Inputs should not lie on a kink, such as zero for `Relu`.
    ///
    /// The differences are taken in `f64`, unless an operator cannot work in it.
    pub fn check_gradient(&self, inputs: &[(&str, &Tensor)], wrt: Option<Vec<Name>>) -> Result<Option<Mismatch>> {
        let (mut rng, ops) = (Rng::with_seed(0), self.compiler.ops());
        let outputs = self.run(inputs)?;
        let cotangents = outputs.iter().map(|(_, y)| y.dtype().is_float().then(|| noise(&mut rng, y)).transpose());
        let cotangents = cotangents.collect::<Result<Vec<_>>>()?;
        let seeds = outputs.iter().zip(&cotangents).filter_map(|((name, _), dy)| Some((&**name, dy.as_ref()?)));
        let gradients = self.vjp_for(inputs, &seeds.collect::<Vec<_>>(), wrt)?;

        let mut graph = self.begun()?;
        let weights =
            gradients.iter().map(|(name, _)| name.clone()).filter(|name| self.inputs().iter().all(|x| x.name != *name));
        let weights = lift(&mut graph, &weights.collect::<Vec<_>>())?.into_iter().map(|(_, tensor)| tensor);
        let given = self.with_variant(inputs, |_, ordered| Ok(Vec::from_iter(ordered.iter().copied().cloned())))?;
        let narrow = Function { graph, point: given.into_iter().chain(weights).collect(), cotangents: &cotangents };
        let wide = narrow.widened(ops).ok().filter(|wide| wide.at(ops, &wide.point).is_ok());
        for (name, gradient) in gradients {
            let (step, tolerance) = match (&wide, gradient.dtype()) {
                (Some(_), DType::F64) => (1e-6, 1e-6),
                (Some(_), DType::F32) => (1e-6, 1e-3),
                _ => (1e-2, 3e-2),
            };
            let direction = noise(&mut rng, &gradient.cast(DType::F64)?)?;
            let expected = wide.as_ref().unwrap_or(&narrow).slope(ops, &name, &direction, step)?;
            let (actual, size) = (dot(&gradient, &direction)?, dot(&gradient, &gradient)?.sqrt());
            let is_close = (actual - expected).abs() <= tolerance * (size.max(expected.abs()) + 1e-2);
            if !is_close {
                let difference = format!(
                    "along one direction, the slope by {name:?} is {actual}, but finite differences give {expected}"
                );
                return Ok(Some(Mismatch { difference, culprit: None }));
            }
        }
        Ok(None)
    }
}

/// The sum of a graph's outputs, each weighted by its cotangent.
struct Function<'a> {
    graph: Graph,
    point: Vec<Tensor>,
    cotangents: &'a [Option<Tensor>],
}

impl Function<'_> {
    fn at(&self, ops: &OpRegistry, point: &[Tensor]) -> Result<f64> {
        let outputs = Interpreter::new(ops).run(&self.graph, &Vec::from_iter(point))?;
        outputs.iter().zip(self.cotangents).filter_map(|(y, dy)| Some(dot(y, dy.as_ref()?))).sum()
    }

    fn slope(&self, ops: &OpRegistry, name: &Name, direction: &Tensor, step: f64) -> Result<f64> {
        let index = self.graph.inputs().iter().position(|&x| self.graph.name(x) == Some(name));
        let index = index.ok_or_else(|| error!(Input: "there is no input {name:?}"))?;
        let (x, direction) = (&self.point[index], direction.numbers::<f64>()?);
        let moved = |step: f64| {
            let elements: Vec<f64> = x.numbers::<f64>()?.iter().zip(&direction).map(|(x, v)| x + step * v).collect();
            let mut point = self.point.clone();
            point[index] = Tensor::from_numbers(x.dtype(), x.shape(), &elements)?;
            self.at(ops, &point)
        };
        Ok((moved(step)? - moved(-step)?) / (2.0 * step))
    }

    fn widened(&self, ops: &OpRegistry) -> Result<Self> {
        let mut graph = self.graph.clone();
        widen(&mut graph)?;
        infer_graph(&mut graph, ops)?;
        let is_narrow = |dtype: DType| dtype.is_float() && dtype != DType::F64;
        ensure!(
            !graph.values().any(|value| is_narrow(graph.ty(value).dtype)),
            "an operator gives only narrower floats"
        );
        Ok(Self { graph, point: self.point.iter().map(wide).collect::<Result<_>>()?, cotangents: self.cotangents })
    }
}

fn wide(tensor: &Tensor) -> Result<Tensor> {
    tensor.cast(if tensor.dtype().is_float() { DType::F64 } else { tensor.dtype() })
}

fn widen(graph: &mut Graph) -> Result<()> {
    for value in graph.values().filter(|&value| graph.ty(value).dtype.is_float()).collect::<Vec<_>>() {
        let literal = graph.constant(value).filter(|_| graph.is_literal(value)).map(wide).transpose()?;
        graph.set_type(value, literal.map_or_else(|| graph.ty(value).with_dtype(DType::F64), Type::constant));
    }
    for id in graph.node_ids() {
        for (name, attr) in graph[id].attrs.clone().iter() {
            match attr {
                Attr::DType(dtype) if dtype.is_float() => {
                    graph.attrs_mut(id).set(name.clone(), Attr::DType(DType::F64))
                }
                Attr::Tensor(tensor) => graph.attrs_mut(id).set(name.clone(), Attr::Tensor(wide(tensor)?)),
                _ => {}
            }
        }
        graph.regions_mut(id).iter_mut().try_for_each(widen)?;
    }
    Ok(())
}

/// It is zero where `like` is not finite, as in masked scores, since no difference can be taken there.
fn noise(rng: &mut Rng, like: &Tensor) -> Result<Tensor> {
    let draw = |x: f64| if x.is_finite() { rng.f64() * 2.0 - 1.0 } else { 0.0 };
    let elements: Vec<f64> = like.numbers()?.into_iter().map(draw).collect();
    Tensor::from_numbers(like.dtype(), like.shape(), &elements)
}

fn dot(a: &Tensor, b: &Tensor) -> Result<f64> {
    Ok(a.numbers::<f64>()?.iter().zip(b.numbers::<f64>()?).filter(|(_, b)| *b != 0.0).map(|(a, b)| a * b).sum())
}
