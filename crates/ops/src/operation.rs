//! An operator bound to one node's attributes. This is where composites get their inference and evaluation, and where
//! constant inputs that became attributes are handed back, so that no operator sees the difference.

use std::sync::Arc;

use porcini_ir::{Attr, Attrs, Dim, Graph, Node, Type};
use porcini_tensor::{DType, Result, Tensor, bail, ensure};
use smallvec::SmallVec;

use crate::eval::NoRegions;
use crate::user::checked;
use crate::{
    Builder, Eval, Expr, Exprs, Infer, Interpreter, Kind, OpDef, OpRegistry, Regions, Semantics, Site, Tensors, Types,
};

type Operands<T> = SmallVec<[Option<T>; 6]>;

/// What one node computes, apart from any graph.
pub struct Operation {
    def: Arc<OpDef>,
    semantics: Semantics,
    /// Kept only if a user's code may need them.
    attrs: Attrs,
    /// The operands that became attributes, by position.
    const_inputs: Vec<(usize, Type)>,
}

impl Operation {
    /// Reads a node's attributes, and checks them and its operands against the operator's signature.
    pub fn bind(registry: &OpRegistry, node: &Node) -> Result<Self> {
        let def = registry.get(&node.op)?.clone();
        let ports = &def.signature.inputs;
        let mut const_inputs = Vec::new();
        for (name, attr) in node.attrs.iter().filter(|(name, _)| !def.signature.attrs.iter().any(|a| a.0 == **name)) {
            let Some(index) = ports.iter().position(|port| port.is_const_input && port.name == *name) else {
                ensure!(def.signature.takes_any_attrs, "has no attribute `{name}`");
                continue;
            };
            let Attr::Tensor(tensor) = attr else { bail!("`{name}` must be a tensor, not {attr}") };
            ensure!(node.input(index).is_none(), "`{name}` is both an input and an attribute");
            const_inputs.push((index, Type::constant(tensor.clone())));
        }
        let variadic = ports.last().filter(|port| port.is_variadic);
        let count = node.inputs.len();
        ensure!(variadic.is_some() || count <= ports.len(), "takes at most {} inputs, got {count}", ports.len());
        for index in 0..count.max(ports.len()) {
            let Some(port) = ports.get(index).or(variadic) else { break };
            let given = node.input(index).is_some() || const_inputs.iter().any(|(at, _)| *at == index);
            let needed = !port.is_optional || (port.is_variadic && index < count);
            ensure!(given || !needed, "the input `{}` is missing", port.name);
        }
        let has_rules = registry.rules(&def).any(|rules| rules.reference.is_some() || rules.kernel.is_some());
        let attrs = if has_rules { node.attrs.clone() } else { Attrs::default() };
        Ok(Self { semantics: (def.instantiate)(&node.attrs)?, attrs, def, const_inputs })
    }

    /// The operator's entry in the registry.
    pub fn def(&self) -> &OpDef {
        &self.def
    }

    /// Checks the operands and describes the results. Regions are given the types that they will be run with.
    pub fn infer(&self, registry: &OpRegistry, inputs: &[Option<&Type>], regions: &mut [Graph]) -> Result<Types> {
        let inputs = self.complete(inputs, |ty| ty);
        let types = self.infer_types(registry, &inputs, regions)?;
        // Small constant results are worked out now, since they may decide a later shape.
        let is_small = |ty: &Type| ty.count().size().is_some_and(|len| len <= Type::MAX_TRACKED_LEN);
        let is_foldable = regions.is_empty()
            && !self.def.is_composite
            && self.def.signature.kind != Kind::Stateful
            && inputs.iter().flatten().all(|ty| ty.as_constant().is_some() && is_small(ty))
            && types.iter().all(|ty| is_small(ty) && !ty.dtype.is_container())
            && types.iter().any(|ty| ty.as_constant().is_none());
        if is_foldable {
            let tensors: Operands<_> = inputs.iter().map(|ty| ty.and_then(Type::as_constant)).collect();
            // A fault, such as an index out of range, is left for a run to report: the node may never be reached.
            if let Ok(results) = self.compute(registry, &tensors, &inputs, &types, &NoRegions) {
                return Ok(results.into_iter().map(Type::constant).collect());
            }
        }
        Ok(types)
    }

    /// [`Operation::infer`] for operands that include those which became attributes, with nothing evaluated.
    pub fn infer_types(&self, registry: &OpRegistry, inputs: &[Option<&Type>], regions: &mut [Graph]) -> Result<Types> {
        let signature = &self.def.signature;
        // A graph's inputs are no node's results, and operators multiply their operands' sizes unchecked.
        inputs.iter().flatten().try_for_each(|ty| crate::infer::check_limits(ty))?;
        let mut types: Types = match &self.semantics {
            Semantics::Primitive(primitive) => {
                primitive.infer(&mut Infer::new(registry, signature, inputs, regions))?
            }
            Semantics::Composite(_) => {
                let expansion = self.expansion(registry, inputs)?;
                let hides_state = signature.kind != Kind::Stateful && expansion.is_stateful();
                ensure!(!hides_state, "its expansion is stateful, so it must be declared stateful");
                expansion.outputs().iter().map(|output| expansion.ty(output.value).clone()).collect()
            }
        };
        if self.def.is_composite || !self.def.is_builtin() {
            let (count, most) = (types.len(), signature.outputs.len());
            let is_open = signature.outputs.iter().any(|port| port.is_variadic || port.is_optional);
            ensure!(is_open || count == most, "it declares {most} results, but inference gave {count}");
            // Only the operands' symbols mean anything outside.
            let mut shared = Vec::new();
            inputs.iter().flatten().for_each(|ty| ty.for_each_symbol(&mut |symbol| shared.push(symbol.clone())));
            let outside = |symbol: &_| if shared.contains(symbol) { symbol.clone().into() } else { Dim::Unknown };
            types = types.iter().map(|ty| ty.substitute(&outside)).collect::<Result<_>>()?;
        }
        let is_replaced = self.def.is_builtin() && registry.reference(&self.def, first_dtype(inputs)).is_some();
        if is_replaced || signature.kind == Kind::Stateful {
            types.iter_mut().for_each(|ty| *ty = ty.without_value());
        }
        types.iter().try_for_each(crate::infer::check_limits)?;
        Ok(types)
    }

    /// Runs the reference implementation.
    pub fn eval(&self, registry: &OpRegistry, inputs: &[Option<&Tensor>], regions: &dyn Regions) -> Result<Tensors> {
        let inputs = self.complete_tensors(inputs);
        let types: Operands<Type> = inputs.iter().map(|tensor| tensor.map(Type::describing)).collect();
        let types: Operands<&Type> = types.iter().map(Option::as_ref).collect();
        // Regions were checked when their graph was built, and check their own inputs, as a formula does.
        let is_formula = self.def.is_composite && registry.reference(&self.def, first_dtype(&types)).is_none();
        let results = match is_formula || regions.count() > 0 {
            true => Types::new(),
            false => self.infer_types(registry, &types, &mut [])?,
        };
        self.compute(registry, &inputs, &types, &results, regions)
    }

    fn compute(
        &self,
        registry: &OpRegistry,
        inputs: &[Option<&Tensor>],
        types: &[Option<&Type>],
        results: &[Type],
        regions: &dyn Regions,
    ) -> Result<Tensors> {
        match (registry.reference(&self.def, first_dtype(types)), &self.semantics) {
            (Some(code), _) => code.prepare(&self.attrs)?.run(inputs, types, results),
            (None, Semantics::Composite(_)) => {
                let given: Vec<&Tensor> = inputs.iter().copied().flatten().collect();
                Interpreter::new(registry).hiding_nodes().run(&self.expansion(registry, types)?, &given)
            }
            (None, Semantics::Primitive(primitive)) => {
                let tensors = primitive.eval(&Eval::new(inputs, types, results, regions))?;
                if self.def.is_builtin() || regions.count() > 0 { Ok(tensors) } else { checked(tensors, results) }
            }
        }
    }

    /// The operands with those that became attributes back in their places.
    pub fn complete_tensors<'a>(&'a self, inputs: &[Option<&'a Tensor>]) -> SmallVec<[Option<&'a Tensor>; 6]> {
        self.complete(inputs, |ty| ty.as_constant().expect("`bind` made it from a tensor"))
    }

    /// Builds a composite's formula on these operands.
    pub fn expand<'b>(&self, b: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>> {
        let Semantics::Composite(composite) = &self.semantics else { bail!("is not a composite") };
        let mut args: Exprs = args.into();
        args.resize(args.len().max(self.def.signature.inputs.len()), Expr::absent(b));
        composite.expand(b, &args)
    }

    /// A composite's formula as a graph of its own, with an input for each operand that is given.
    fn expansion(&self, registry: &OpRegistry, inputs: &[Option<&Type>]) -> Result<Graph> {
        let mut graph = Graph::default();
        let args: Operands<_> = inputs.iter().map(|ty| ty.map(|ty| graph.add_input("", ty.clone()))).collect();
        let results = Builder::edit(&mut graph, registry, Site::default(), |b| self.expand(b, &b.exprs(&args)))?;
        results.into_iter().for_each(|result| graph.add_output("", result));
        Ok(graph)
    }

    fn complete<'a, T>(&'a self, inputs: &[Option<&'a T>], view: impl Fn(&'a Type) -> &'a T) -> Operands<&'a T> {
        let mut all: Operands<_> = inputs.into();
        for (index, ty) in &self.const_inputs {
            all.resize(all.len().max(index + 1), None);
            all[*index] = Some(view(ty));
        }
        all
    }
}

fn first_dtype(operands: &[Option<&Type>]) -> Option<DType> {
    operands.first().copied().flatten().map(|ty| ty.dtype)
}
