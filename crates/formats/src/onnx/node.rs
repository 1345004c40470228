//! What a translation sees of one ONNX node.

use std::cell::{Cell, RefCell};

use porcini_ir::{Attr, AttrValue, Attrs, Graph, Type, ValueId};
use porcini_ops::{Builder, Expr, Exprs, Op, one};
use porcini_tensor::{Context, DType, Result, Tensor, bail, ensure, error};

use super::proto::{AttributeProto, GraphProto, NodeProto, attribute_type};
use super::scope::Scope;
use super::tensor::declared_type;
use super::{Importer, Opsets, function, with_opsets};

/// A node's operands and attributes. It notes which were read, since one that is ignored could change the answer.
pub(super) struct OnnxNode<'b> {
    /// Where the translation builds.
    pub(super) b: &'b Builder<'b>,
    /// The version of the node's operator set.
    pub(super) opset: i64,
    importer: &'b Importer<'b>,
    opsets: &'b Opsets<'b>,
    proto: &'b NodeProto,
    inputs: Exprs<'b>,
    captures: &'b [(&'b str, ValueId)],
    inputs_read: Cell<usize>,
    attributes_read: RefCell<Vec<bool>>,
}

impl<'b> OnnxNode<'b> {
    pub(super) fn new(
        b: &'b Builder<'b>,
        importer: &'b Importer<'b>,
        opsets: &'b Opsets<'b>,
        proto: &'b NodeProto,
        opset: i64,
        inputs: Exprs<'b>,
        captures: &'b [(&'b str, ValueId)],
    ) -> Self {
        let attributes_read = RefCell::new(vec![false; proto.attribute.len()]);
        Self { b, opset, importer, proto, opsets, inputs, captures, inputs_read: Cell::new(0), attributes_read }
    }

    /// An operand, which is absent if the node leaves it out.
    pub(super) fn input(&self, index: usize) -> Expr<'b> {
        self.inputs_read.set(self.inputs_read.get().max(index + 1));
        self.inputs.get(index).copied().unwrap_or(Expr::absent(self.b))
    }

    /// The first `N` operands.
    pub(super) fn first<const N: usize>(&self) -> [Expr<'b>; N] {
        std::array::from_fn(|index| self.input(index))
    }

    /// All the operands.
    pub(super) fn inputs(&self) -> &[Expr<'b>] {
        self.inputs_read.set(self.inputs.len());
        &self.inputs
    }

    /// Applies an operator that takes the same operands.
    pub(super) fn apply(&self, op: impl Op) -> Result<Exprs<'b>> {
        one(self.b.apply(op, self.inputs()))
    }

    /// How many outputs the node has.
    pub(super) fn output_count(&self) -> usize {
        self.proto.output.len()
    }

    /// Whether the node names the output at `index` or any after it.
    pub(super) fn wants_output(&self, index: usize) -> bool {
        self.proto.output.iter().skip(index).any(|name| !name.is_empty())
    }

    /// Its operator's qualified name.
    pub(super) fn op(&self) -> String {
        super::qualified_name(self.proto)
    }

    /// Every attribute.
    pub(super) fn attrs(&self) -> Result<Attrs> {
        let mut attrs = Attrs::default();
        for proto in &self.proto.attribute {
            ensure!(proto.g.is_none(), Unsupported: "`{}` is a graph, which a user's operator cannot take", proto.name);
            attrs.set(&*proto.name, self.convert(proto).at(|| format!("the attribute `{}`", proto.name))?);
        }
        self.attributes_read.borrow_mut().fill(true);
        Ok(attrs)
    }

    /// Whether the node has an attribute.
    pub(super) fn has(&self, name: &str) -> bool {
        self.proto.attribute.iter().any(|attribute| attribute.name == name)
    }

    /// An attribute. Asked for as an `Option`, it may be missing.
    pub(super) fn attr<T: AttrValue>(&self, name: &str) -> Result<T> {
        let mut attrs = Attrs::default();
        if let Some(proto) = self.attribute(name) {
            attrs.set(name, self.convert(proto).at(|| format!("the attribute `{name}`"))?);
        }
        attrs.read(name)
    }

    /// An attribute that has a default.
    pub(super) fn attr_or<T: AttrValue>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.attr::<Option<T>>(name)?.unwrap_or(default))
    }

    /// An attribute of any kind, as a tensor of the type that ONNX stores it in.
    pub(super) fn tensor_attr(&self, name: &str) -> Result<Option<Tensor>> {
        let tensor = |proto| match self.convert(proto)? {
            Attr::Tensor(tensor) => Ok(tensor),
            Attr::Int(value) => Tensor::new(&[], &[value]),
            Attr::Ints(list) => Tensor::new(&[list.len()], &list),
            Attr::Float(value) => Tensor::scalar(DType::F32, value),
            Attr::Floats(list) => Tensor::from_numbers(DType::F32, &[list.len()], &list),
            Attr::Text(text) => Tensor::from_strings(&[], [text]),
            Attr::Texts(list) => Tensor::from_strings(&[list.len()], list),
            other => bail!("{other} is no tensor"),
        };
        self.attribute(name).map(tensor).transpose().at(|| format!("the attribute `{name}`"))
    }

    /// An attribute that holds one of ONNX's numbers for element types.
    pub(super) fn dtype_attr(&self, name: &str) -> Result<Option<DType>> {
        self.attr::<Option<i64>>(name)?.map(super::tensor::dtype).transpose()
    }

    /// A list of integers that was an attribute until opset `since`, and is the operand at `index` from then on.
    pub(super) fn ints_operand(&self, name: &str, index: usize, since: i64) -> Result<Expr<'b>> {
        if self.opset >= since {
            return Ok(self.input(index));
        }
        Ok(self.attr::<Option<Vec<i64>>>(name)?.map_or(Expr::absent(self.b), |ints| self.b.ints(&ints)))
    }

    /// Accepts attributes that cannot change the answer.
    pub(super) fn ignore(&self, names: &[&str]) {
        names.iter().for_each(|name| _ = self.attribute(name));
    }

    /// The values that the node's subgraphs read from outside.
    pub(super) fn captures(&self) -> Exprs<'b> {
        self.captures.iter().map(|&(_, value)| self.b.expr(value)).collect()
    }

    /// A subgraph as a region, whose inputs have these types and are followed by the captures.
    pub(super) fn region(&self, name: &str, inputs: &[Type]) -> Result<Graph> {
        let proto = self.subgraph(name)?;
        ensure!(
            proto.input.len() == inputs.len(),
            "`{name}` must take {} inputs, not {}",
            inputs.len(),
            proto.input.len()
        );
        self.import(proto, self.opsets, inputs).at(|| name)
    }

    /// The type that a subgraph declares for an input, if it does.
    pub(super) fn declared_input(&self, subgraph: &str, index: usize) -> Option<Type> {
        declared_type(&self.subgraph(subgraph).ok()?.input.get(index)?.r#type).ok()
    }

    /// Counts another reading of a subgraph. Nested ones would otherwise take exponential time.
    pub(super) fn allow_second_reading(&self) -> Result<()> {
        const MOST: usize = 256;
        let count = &self.importer.second_readings;
        count.set(count.get() + 1);
        ensure!(count.get() <= MOST, Limit: "values that loops carry change rank more than {MOST} times");
        Ok(())
    }

    /// The translation of a node that calls one of the model's functions.
    pub(super) fn call_function(&self) -> Result<Exprs<'b>> {
        let function = self.importer.functions.called_by(self.proto).ok_or_else(|| error!("it calls no function"))?;
        let (body, opsets) =
            (function::instantiate(function, self.proto)?, with_opsets(self.opsets.clone(), &function.opset_import));
        self.attributes_read.borrow_mut().fill(true);
        let given: Exprs = self.inputs().iter().filter_map(|input| input.given()).collect();
        let types: Vec<Type> = given.iter().map(|input| input.ty()).collect();
        self.b.inline(&self.import(&body, &opsets, &types)?, &given)
    }

    fn subgraph(&self, name: &str) -> Result<&'b GraphProto> {
        let proto = self.attribute(name).and_then(|attribute| attribute.g.as_deref());
        proto.ok_or_else(|| error!("the graph `{name}` is missing"))
    }

    fn import(&self, proto: &GraphProto, opsets: &Opsets, inputs: &[Type]) -> Result<Graph> {
        let mut scope = Scope::new(self.importer, opsets, proto);
        // The symbols that the operands bring must be known to the graph before it makes up any of its own.
        let captures = self.captures.iter().map(|&(name, value)| (name, self.b.expr(value).ty()));
        scope.reserve_symbols(inputs.iter().cloned().chain(captures.clone().map(|(_, ty)| ty)));
        proto.input.iter().zip(inputs).try_for_each(|(input, ty)| scope.add_input(&input.name, ty.clone()))?;
        scope.add_captures(captures)?;
        scope.finish()
    }

    pub(super) fn check_all_was_read(&self) -> Result<()> {
        if let Some(unread) = self.attributes_read.borrow().iter().position(|read| !read) {
            bail!(Unsupported: "the attribute {:?} is not supported in opset {}", self.proto.attribute[unread].name, self.opset);
        }
        let extra = self.inputs.iter().skip(self.inputs_read.get()).any(|input| !input.is_absent());
        ensure!(!extra, "takes at most {} inputs, got {}", self.inputs_read.get(), self.inputs.len());
        Ok(())
    }

    fn attribute(&self, name: &str) -> Option<&'b AttributeProto> {
        let index = self.proto.attribute.iter().position(|attribute| attribute.name == name)?;
        self.attributes_read.borrow_mut()[index] = true;
        Some(&self.proto.attribute[index])
    }

    /// Old writers leave out an attribute's type, and proto3 writers leave out a value that is zero.
    fn convert(&self, proto: &AttributeProto) -> Result<Attr> {
        let text = |bytes: &[u8]| super::tensor::text(bytes).map(str::to_owned);
        Ok(match proto {
            AttributeProto { t: Some(tensor), .. } => Attr::Tensor(self.importer.tensors.dense(tensor)?),
            AttributeProto { sparse_tensor: Some(tensor), .. } => Attr::Tensor(self.importer.tensors.sparse(tensor)?),
            AttributeProto { tp: Some(ty), .. } => Attr::Text(declared_type(ty)?.to_string()),
            AttributeProto { r#type: attribute_type::INT, i, .. }
            | AttributeProto { r#type: 0, i: i @ Some(_), .. } => Attr::Int(i.unwrap_or(0)),
            AttributeProto { r#type: attribute_type::FLOAT, f, .. }
            | AttributeProto { r#type: 0, f: f @ Some(_), .. } => Attr::Float(f.unwrap_or(0.0).into()),
            AttributeProto { r#type: attribute_type::STRING, s, .. }
            | AttributeProto { r#type: 0, s: s @ Some(_), .. } => Attr::Text(text(s.as_deref().unwrap_or_default())?),
            AttributeProto { floats, .. } if !floats.is_empty() => {
                Attr::Floats(floats.iter().map(|&x| x.into()).collect())
            }
            AttributeProto { strings, .. } if !strings.is_empty() => {
                Attr::Texts(strings.iter().map(|bytes| text(bytes)).collect::<Result<_>>()?)
            }
            AttributeProto { ints, .. } => Attr::Ints(ints.clone()),
        })
    }
}
