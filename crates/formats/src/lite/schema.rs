//! The tables of a file, with every index checked.

use std::collections::HashSet;

use porcini_tensor::{Result, ensure, error};

use super::names::{self, distinct};
use super::tensor::Stored;
use crate::flat::{Flat, Table};

pub(super) struct Model<'a> {
    pub(super) name: &'a str,
    pub(super) version: &'a str,
    pub(super) tensors: Vec<Stored<'a>>,
    /// For each tensor, a name that no other weight has. Converters leave names out, and repeat them.
    pub(super) weight_names: Vec<String>,
    pub(super) nodes: Vec<Node<'a>>,
    /// The first is the entry.
    pub(super) subgraphs: Vec<Subgraph>,
    pub(super) outputs: Vec<usize>,
}

pub(super) struct Node<'a> {
    pub(super) name: &'a str,
    /// For a custom operator, its own type.
    pub(super) op: &'a str,
    pub(super) is_custom: bool,
    pub(super) fields: Table<'a>,
    pub(super) inputs: Vec<usize>,
    pub(super) outputs: Vec<usize>,
}

pub(super) struct Subgraph {
    pub(super) inputs: Vec<usize>,
    pub(super) outputs: Vec<usize>,
    /// In an order that they can run in.
    pub(super) nodes: Vec<usize>,
}

impl<'a> Model<'a> {
    pub(super) fn read(flat: &'a Flat<'a>) -> Result<Self> {
        let root = flat.root()?;
        ensure!(!root.flag(9, false)?, Unsupported: "this model is obfuscated; use the file that it was made from");
        let tensors = root.tables(7)?.into_iter().map(Stored::read).collect::<Result<Vec<_>>>()?;
        let nodes =
            root.tables(6)?.into_iter().map(|node| Node::read(node, tensors.len())).collect::<Result<Vec<_>>>()?;
        let tensor_list = |table, slot| indices(table, slot, tensors.len());
        let subgraph = |table| {
            let nodes = indices(table, 3, nodes.len())?;
            Ok(Subgraph { inputs: tensor_list(table, 1)?, outputs: tensor_list(table, 2)?, nodes })
        };
        let mut subgraphs = root.tables(8)?.into_iter().map(subgraph).collect::<Result<Vec<_>>>()?;
        let (inputs, outputs) = (tensor_list(root, 3)?, tensor_list(root, 4)?);
        ensure!(!outputs.is_empty(), "this Lite model has no outputs: it is damaged");
        // The model's own lists have the order that its users know.
        match &mut subgraphs[..] {
            [] => subgraphs.push(Subgraph { inputs, outputs: outputs.clone(), nodes: (0..nodes.len()).collect() }),
            [main, ..] => (main.inputs, main.outputs) = (inputs, outputs.clone()),
        }
        let mut taken = HashSet::new();
        let name = |(index, tensor): (usize, &Stored)| match tensor.has_data() {
            true => distinct(tensor.name, "weight", index, &mut taken),
            false => String::new(),
        };
        let weight_names = tensors.iter().enumerate().map(name).collect();
        Ok(Self { name: root.string(0)?, version: root.string(1)?, weight_names, tensors, nodes, subgraphs, outputs })
    }
}

impl<'a> Node<'a> {
    fn read(table: Table<'a>, tensors: usize) -> Result<Self> {
        let (name, (tag, fields)) = (table.string(0)?, table.table_or_empty(2)?.union(0)?);
        let op = names::operator(tag)
            .ok_or_else(|| error!(Unsupported: "{name:?} has the unknown operator number {tag}"))?;
        let is_custom = op == "Custom";
        let op = if is_custom { fields.string(0)? } else { op };
        Ok(Self {
            name,
            op,
            is_custom,
            fields,
            inputs: indices(table, 3, tensors)?,
            outputs: indices(table, 4, tensors)?,
        })
    }

    /// Where it is, for a message.
    pub(super) fn label(&self) -> String {
        format!("{} ({})", self.name.escape_debug(), self.op.escape_debug())
    }
}

fn indices(table: Table, slot: usize, count: usize) -> Result<Vec<usize>> {
    let check = |index: u32| {
        ensure!((index as usize) < count, "this file is damaged: it refers to item {index} of {count}");
        Ok(index as usize)
    };
    table.scalars(slot)?.into_iter().map(check).collect()
}
