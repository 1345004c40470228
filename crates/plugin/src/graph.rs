//! What a plug-in's pass may do to a graph.

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::Arc;

use porcini_ir::{Attrs, NodeId, ValueId};
use porcini_ops::{one, operand_type};
use porcini_tensor::{Result, Tensor, bail, ensure, error};
use porcini_transform::{Editor, Pass, Pattern, editing};

use crate::abi::{self, Callback, Id, Ids, Opaque, Text, given, slice};
use crate::context::{Context, Scope};
use crate::convert::{read_attr, read_tensor};
use crate::library::Library;
use crate::operator::named_count;

pub fn pass(library: Arc<Library>, run: Callback, data: Opaque) -> impl Pass {
    editing(move |editor| {
        let mut cx = Context::new(&library, data, Scope::Pass(Editing::new(editor, None)));
        // SAFETY: the library is open.
        let status = unsafe { run(&mut cx) };
        cx.outcome("run", status)
    })
}

pub struct Editing<'a> {
    pub editor: &'a mut Editor,
    /// In a gradient rule, the attributes of the node that it is for.
    pub forward: Option<&'a Attrs>,
    /// A pass offers the same text at every node.
    patterns: HashMap<String, Pattern>,
    /// Those of the latest match.
    captures: Vec<(String, ValueId)>,
}

impl<'a> Editing<'a> {
    pub fn new(editor: &'a mut Editor, forward: Option<&'a Attrs>) -> Self {
        Self { editor, forward, patterns: HashMap::new(), captures: Vec::new() }
    }

    pub fn node(&self, id: Id) -> Result<NodeId> {
        id.checked_sub(1).and_then(|number| self.editor.node_numbered(number)).ok_or_else(|| error!("{id} is no node"))
    }

    pub fn optional_value(&self, id: Id) -> Result<Option<ValueId>> {
        (id != 0).then(|| self.value(id)).transpose()
    }

    fn value(&self, id: Id) -> Result<ValueId> {
        let value = id.checked_sub(1).and_then(|number| self.editor.value_numbered(number));
        value.ok_or_else(|| error!("{id} is no value"))
    }

    fn literal(&mut self, tensor: Tensor) -> Result<Id> {
        Ok(value_id(self.editor.build(|b| one(b.constant(tensor)))?[0]))
    }
}

fn node_id(node: NodeId) -> Id {
    node.number() + 1
}

pub fn value_id(value: ValueId) -> Id {
    value.number() + 1
}

impl<'a> Context<'a> {
    fn pass(&mut self) -> Result<&mut Editing<'a>> {
        let Scope::Pass(editing) = &mut self.scope else { bail!("this can be called only in a pass") };
        Ok(editing)
    }

    fn changing(&mut self) -> Result<&mut Editing<'a>> {
        let pass = self.pass()?;
        ensure!(pass.forward.is_none(), "a gradient rule may only add to the graph");
        Ok(pass)
    }

    fn lend_ids(&mut self, list: impl FnOnce(&Editing) -> Result<Vec<Id>>) -> Result<Ids> {
        let ids = list(self.pass()?)?;
        let (ids, count) = self.loans.list(ids);
        Ok(Ids { ids, count })
    }

    pub fn nodes(&mut self) -> Result<Ids> {
        self.lend_ids(|pass| Ok(pass.editor.live_nodes().into_iter().map(node_id).collect()))
    }

    pub fn graph_inputs(&mut self) -> Result<Ids> {
        self.lend_ids(|pass| Ok(pass.editor.inputs().iter().copied().map(value_id).collect()))
    }

    pub fn graph_outputs(&mut self) -> Result<Ids> {
        self.lend_ids(|pass| Ok(pass.editor.outputs().iter().map(|output| value_id(output.value)).collect()))
    }

    pub fn readers(&mut self, value: Id) -> Result<Ids> {
        self.lend_ids(|pass| Ok(pass.editor.readers(pass.value(value)?).into_iter().map(node_id).collect()))
    }

    pub fn op(&mut self, node: Id) -> Result<Text> {
        let pass = self.pass()?;
        let op = pass.editor[pass.node(node)?].op.clone();
        self.loans.text(&op)
    }

    pub fn name(&mut self, node: Id) -> Result<Text> {
        let pass = self.pass()?;
        let name = pass.editor[pass.node(node)?].provenance.name.clone();
        self.loans.text(&name)
    }

    /// An input that has become an attribute is given as a constant.
    pub fn input(&mut self, node: Id, index: usize) -> Result<Id> {
        let pass = self.pass()?;
        let node = &pass.editor[pass.node(node)?];
        if let Some(value) = node.input(index) {
            return Ok(value_id(value));
        }
        let tensor = operand_type(pass.editor, pass.editor.ops(), node, index).and_then(|ty| ty.as_constant().cloned());
        tensor.map_or(Ok(0), |tensor| pass.literal(tensor))
    }

    pub fn input_count(&mut self, node: Id) -> Result<usize> {
        let pass = self.pass()?;
        let node = &pass.editor[pass.node(node)?];
        let ports = &pass.editor.ops().get(&node.op)?.signature.inputs;
        Ok(node.inputs.len().max(named_count(ports)))
    }

    pub fn output(&mut self, node: Id, index: usize) -> Result<Id> {
        let pass = self.pass()?;
        Ok(pass.editor[pass.node(node)?].outputs.get(index).copied().map_or(0, value_id))
    }

    pub fn producer(&mut self, value: Id) -> Result<Id> {
        let pass = self.pass()?;
        Ok(pass.optional_value(value)?.and_then(|value| pass.editor.producer(value)).map_or(0, node_id))
    }

    pub fn r#type(&mut self, value: Id) -> Result<abi::Type> {
        let pass = self.pass()?;
        let ty = pass.optional_value(value)?.map(|value| pass.editor.ty(value).clone());
        ty.map_or(Ok(abi::Type::default()), |ty| self.loans.ty(&ty))
    }

    pub fn r#match(&mut self, node: Id, pattern: Text) -> Result<c_int> {
        let (pass, text) = (self.pass()?, pattern.get()?);
        if !pass.patterns.contains_key(text) {
            let pattern: Pattern = text.parse()?;
            pattern.check(pass.editor.ops())?;
            pass.patterns.insert(text.to_owned(), pattern);
        }
        let node = pass.node(node)?;
        let found = pass.editor.match_at(&pass.patterns[text], node);
        Ok(found.map(|found| pass.captures = found.captures).is_some().into())
    }

    pub fn captured(&mut self, name: Text) -> Result<Id> {
        let name = name.get()?;
        let capture = self.pass()?.captures.iter().find(|(own, _)| own == name);
        capture.map(|&(_, value)| value_id(value)).ok_or_else(|| error!("the latest match names no value {name:?}"))
    }

    pub fn build(
        &mut self,
        op: Text,
        inputs: *const Id,
        input_count: usize,
        attrs: *const abi::Attr,
        attr_count: usize,
    ) -> Result<Id> {
        // SAFETY: by the header, the lists have these lengths.
        let (inputs, given_attrs) = unsafe { (slice(inputs, input_count)?, slice(attrs, attr_count)?) };
        let (pass, mut attrs) = (self.pass()?, Attrs::default());
        let inputs = inputs.iter().map(|&id| pass.optional_value(id)).collect::<Result<Vec<_>>>()?;
        for attr in given_attrs {
            if let Some(value) = read_attr(attr)? {
                attrs.set(attr.name.get()?, value);
            }
        }
        Ok(pass.editor.call(op.get()?, &inputs, attrs)?.first().copied().map_or(0, value_id))
    }

    pub fn add_constant(&mut self, tensor: Option<&abi::Tensor>) -> Result<Id> {
        self.pass()?.literal(read_tensor(given(tensor)?)?)
    }

    pub fn set_constant(&mut self, value: Id, tensor: Option<&abi::Tensor>) -> Result<()> {
        let pass = self.changing()?;
        pass.editor.set_constant(pass.value(value)?, read_tensor(given(tensor)?)?)
    }

    pub fn replace(&mut self, old: Id, new: Id) -> Result<()> {
        let pass = self.changing()?;
        pass.editor.replace(pass.value(old)?, pass.value(new)?)
    }

    pub fn set_input(&mut self, node: Id, index: usize, value: Id) -> Result<()> {
        let pass = self.changing()?;
        pass.editor.set_input(pass.node(node)?, index, pass.optional_value(value)?)
    }

    pub fn set_attr(&mut self, node: Id, attr: Option<&abi::Attr>) -> Result<()> {
        let (pass, attr) = (self.changing()?, given(attr)?);
        pass.editor.set_attr(pass.node(node)?, attr.name.get()?, read_attr(attr)?)
    }

    pub fn remove(&mut self, node: Id) -> Result<()> {
        let pass = self.changing()?;
        pass.editor.remove(pass.node(node)?);
        Ok(())
    }
}
