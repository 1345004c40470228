//! Inference of type, shape and value: what an operator sees, the checks that operators share, and whole graphs.

use porcini_ir::{Attr, Dim, Dims, Graph, Node, NodeId, Symbol, Type};
use porcini_tensor::{Context, DType, MAX_RANK, Result, Shape, bail, checked_len, ensure, error};
use smallvec::SmallVec;

use crate::{Kind, OpRegistry, Operation, Signature};

/// The types of an operator's results.
pub type Types = SmallVec<[Type; 1]>;

/// What [`Primitive::infer`](crate::Primitive::infer) is given.
pub struct Infer<'a> {
    registry: &'a OpRegistry,
    signature: &'a Signature,
    inputs: &'a [Option<&'a Type>],
    regions: &'a mut [Graph],
}

impl<'a> Infer<'a> {
    pub(crate) fn new(
        registry: &'a OpRegistry,
        signature: &'a Signature,
        inputs: &'a [Option<&'a Type>],
        regions: &'a mut [Graph],
    ) -> Self {
        Self { registry, signature, inputs, regions }
    }

    /// A required operand.
    pub fn input(&self, index: usize) -> &'a Type {
        self.optional(index).expect("the signature requires this input")
    }

    /// An optional operand.
    pub fn optional(&self, index: usize) -> Option<&'a Type> {
        self.inputs.get(index).copied().flatten()
    }

    /// The operands from `first` on.
    pub fn inputs_from(&self, first: usize) -> impl Iterator<Item = &'a Type> + Clone + use<'a> {
        self.inputs.iter().skip(first).copied().flatten()
    }

    /// All the operands by position.
    pub fn operands(&self) -> &'a [Option<&'a Type>] {
        self.inputs
    }

    /// The operator's ports and attributes.
    pub fn signature(&self) -> &'a Signature {
        self.signature
    }

    /// The name of an operand.
    pub fn name(&self, index: usize) -> &'a str {
        let ports = &self.signature.inputs;
        &ports[index.min(ports.len() - 1)].name
    }

    /// Checks the element type of an operand, if it is given.
    pub fn require(&self, index: usize, accepts: impl Fn(DType) -> bool, what: &str) -> Result<()> {
        match self.optional(index) {
            Some(ty) if !accepts(ty.dtype) => bail!("`{}` must hold {what}, but is {ty}", self.name(index)),
            _ => Ok(()),
        }
    }

    /// Checks that those of these operands that are given have one element type.
    pub fn require_same_dtype(&self, indices: impl IntoIterator<Item = usize>) -> Result<()> {
        let mut given = indices.into_iter().filter_map(|index| Some((self.name(index), self.optional(index)?)));
        let Some((first_name, first)) = given.next() else { return Ok(()) };
        match given.find(|(_, ty)| ty.dtype != first.dtype) {
            Some((name, ty)) => bail!("element types differ: `{first_name}` is {first}, `{name}` is {ty}"),
            None => Ok(()),
        }
    }

    /// The elements of a list of integers, or `None` if it is left out or even its length is unknown.
    pub fn sizes(&self, index: usize) -> Result<Option<Vec<Dim>>> {
        self.require(index, DType::is_int, "integers")?;
        let Some(ty) = self.optional(index) else { return Ok(None) };
        ensure!(ty.rank().is_none_or(|rank| rank <= 1), "`{}` must be a list, but is {ty}", self.name(index));
        let (len, most) = (ty.count().size().unwrap_or(0), Type::MAX_TRACKED_LEN);
        ensure!(len <= most, Limit: "`{}` has {len} entries, over the limit of {most}", self.name(index));
        Ok(ty.elements())
    }

    /// The sizes of an operand that must have `RANK` axes.
    pub fn dims<const RANK: usize>(&self, index: usize) -> Result<[Dim; RANK]> {
        let ty = self.input(index);
        ensure!(ty.rank().is_none_or(|rank| rank == RANK), "`{}` must have rank {RANK}, but is {ty}", self.name(index));
        Ok(std::array::from_fn(|axis| ty.dims.as_ref().map_or(Dim::Unknown, |dims| dims[axis].clone())))
    }

    /// An operand that is one integer.
    pub fn size(&self, index: usize) -> Result<Dim> {
        match self.sizes(index)?.as_deref() {
            Some([only]) => Ok(only.clone()),
            Some(list) => bail!("`{}` must be one integer, not {list:?}", self.name(index)),
            None => Ok(Dim::Unknown),
        }
    }

    /// The elements of a list of integers, if all are known.
    pub fn ints(&self, index: usize) -> Result<Option<Vec<i64>>> {
        Ok(self.sizes(index)?.and_then(|sizes| sizes.iter().map(Dim::known).collect()))
    }

    /// Checks how many regions the node has.
    pub fn require_regions(&self, count: usize) -> Result<()> {
        ensure!(self.regions.len() == count, "needs {count} regions, has {}", self.regions.len());
        Ok(())
    }

    /// A region, with the types that it was last given.
    pub fn region(&self, index: usize) -> &Graph {
        &self.regions[index]
    }

    /// Gives a region inputs of these types, and describes its results.
    pub fn infer_region(&mut self, index: usize, inputs: &[Type]) -> Result<Vec<Type>> {
        let region = &mut self.regions[index];
        let count = region.inputs().len();
        ensure!(count == inputs.len(), "a region takes {count} inputs, but is given {}", inputs.len());
        // A region learns sizes only from its inputs' axes, so each outer expression becomes one symbol of its own.
        let mut outer: Vec<(Dim, Dim)> = Vec::new();
        for dim in inputs.iter().flat_map(|ty| ty.dims.iter().flatten()) {
            if matches!(dim, Dim::Expr(_)) && !outer.iter().any(|(seen, _)| seen == dim) {
                let is_named = matches!(dim.as_symbol(), Some(Symbol::Named(_)));
                outer.push((dim.clone(), if is_named { dim.clone() } else { region.fresh_symbol().into() }));
            }
        }
        let inward = |dim: &Dim| match outer.iter().find(|(seen, _)| seen == dim) {
            Some((_, inner)) => inner.clone(),
            None => dim.known().map_or(Dim::Unknown, Dim::Known),
        };
        for (input, ty) in region.inputs().to_vec().into_iter().zip(inputs) {
            let renamed = Type { dims: ty.dims.as_ref().map(|dims| dims.iter().map(inward).collect()), ..ty.clone() };
            let renamed = match &ty.value {
                porcini_ir::Known::Sizes(sizes) => renamed.with_elements(Some(sizes.iter().map(inward).collect()))?,
                _ => renamed,
            };
            region.set_type(input, renamed);
        }
        infer_graph(region, self.registry)?;
        let outward = |symbol: &Symbol| {
            let entry = outer.iter().find(|(_, inner)| inner.as_symbol() == Some(symbol));
            entry.map_or(Dim::Unknown, |(dim, _)| dim.clone())
        };
        region.outputs().iter().map(|output| region.ty(output.value).substitute(&outward)).collect()
    }
}

/// Checks every node against its operator, and works out the type of every result afresh from the graph's inputs.
pub fn infer_graph(graph: &mut Graph, registry: &OpRegistry) -> Result<()> {
    graph.node_ids().into_iter().try_for_each(|id| infer_node(graph, registry, id))
}

/// Checks one node against its operator, fills in its default attributes, and works out its results' types afresh.
pub fn infer_node(graph: &mut Graph, registry: &OpRegistry, id: NodeId) -> Result<()> {
    let signature = &registry.get(&graph[id].op).at(|| &graph[id])?.signature;
    signature.fill_defaults(graph.attrs_mut(id));
    let mut regions = std::mem::take(graph.regions_mut(id));
    let types = infer_results(graph, registry, &graph[id], &mut regions);
    // A host function may have become stateful since the graph was saved.
    graph.set_stateful(
        id,
        graph[id].stateful || signature.kind == Kind::Stateful || regions.iter().any(Graph::is_stateful),
    );
    *graph.regions_mut(id) = regions;
    let (types, outputs) = (types.at(|| &graph[id])?, graph[id].outputs.clone());
    ensure!(types.len() == outputs.len(), "{}: has {} results, not {}", graph[id], types.len(), outputs.len());
    outputs.into_iter().zip(types).for_each(|(output, ty)| graph.set_type(output, ty));
    Ok(())
}

pub(crate) fn infer_results(graph: &Graph, registry: &OpRegistry, node: &Node, regions: &mut [Graph]) -> Result<Types> {
    let inputs: SmallVec<[_; 6]> = node.inputs.iter().map(|input| input.map(|value| graph.ty(value))).collect();
    Operation::bind(registry, node)?.infer(registry, &inputs, regions)
}

/// The type of a node's operand, whether it is still an input or has become an attribute.
pub fn operand_type(graph: &Graph, registry: &OpRegistry, node: &Node, index: usize) -> Option<Type> {
    if let Some(value) = node.input(index) {
        return Some(graph.ty(value).clone());
    }
    let port = registry.get(&node.op).ok()?.signature.inputs.get(index)?;
    match node.attrs.get(&port.name)? {
        Attr::Tensor(tensor) if port.is_const_input => Some(Type::constant(tensor.clone())),
        _ => None,
    }
}

/// Refuses a type that is past the limits whatever its symbolic sizes turn out to be.
pub(crate) fn check_limits(ty: &Type) -> Result<()> {
    let Some(dims) = &ty.dims else { return Ok(()) };
    ensure!(dims.len() <= MAX_RANK, Limit: "rank {} is over the limit of {MAX_RANK}", dims.len());
    ensure!(dims.iter().all(|dim| dim.known().is_none_or(|size| size >= 0)), "{ty} has a negative size");
    checked_len(ty.dtype, &dims.iter().filter_map(Dim::size).collect::<Shape>()).map(drop)
}

/// The position of an axis that may count from the end.
pub fn axis_index(axis: i64, rank: usize) -> Result<usize> {
    let index = if axis < 0 { axis.saturating_add(rank as i64) } else { axis };
    ensure!((0..rank as i64).contains(&index), "axis {axis} is out of range for rank {rank}");
    Ok(index as usize)
}

/// The positions of distinct axes that may count from the end.
pub(crate) fn axis_indices(axes: &[i64], rank: usize) -> Result<Shape> {
    let indices: Shape = axes.iter().map(|&axis| axis_index(axis, rank)).collect::<Result<_>>()?;
    ensure!((1..indices.len()).all(|i| !indices[..i].contains(&indices[i])), "the axes {axes:?} repeat");
    Ok(indices)
}

/// The shape that two shapes broadcast to, by NumPy's rule.
pub fn broadcast_dims(a: &[Dim], b: &[Dim]) -> Result<Dims> {
    let (long, short) = if a.len() < b.len() { (b, a) } else { (a, b) };
    let (own, shared) = long.split_at(long.len() - short.len());
    let shared = shared.iter().zip(short).map(|(x, y)| x.broadcast(y));
    let dims: Option<Dims> = own.iter().cloned().map(Some).chain(shared).collect();
    dims.ok_or_else(|| error!("the shapes {a:?} and {b:?} do not broadcast"))
}

/// The type that some operands broadcast to.
pub(crate) fn broadcast_type<'a>(dtype: DType, operands: impl IntoIterator<Item = &'a Type>) -> Result<Type> {
    let mut dims = Dims::new();
    for operand in operands {
        let Some(own) = &operand.dims else { return Ok(Type::unranked(dtype)) };
        dims = broadcast_dims(&dims, own)?;
    }
    Ok(Type::new(dtype, dims))
}

/// The better known of two sizes that must be equal, or `None` if they cannot be.
pub(crate) fn unify(a: &Dim, b: &Dim) -> Option<Dim> {
    let b_is_better = b.known().is_some() || *a == Dim::Unknown;
    (a.equals(b) != Some(false)).then(|| if b_is_better { b.clone() } else { a.clone() })
}

/// `rank` sizes of which nothing is known.
pub(crate) fn unknown_dims(rank: usize) -> impl Iterator<Item = Dim> {
    std::iter::repeat_n(Dim::Unknown, rank)
}
