//! Writes the text form.

use std::fmt::{self, Display, Formatter, Write};

use porcini_tensor::{DType, Tensor};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::word::Word;
use crate::{Attr, Attrs, Graph, Node, Source, Type, ValueId};

/// How much of a graph to print.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Everything. This parses back to the same graph.
    Whole,
    /// Everything but the elements of large constants, for people to read.
    Brief,
    /// Only the computation: values are numbered, and results have no types and nodes no provenance.
    Bare,
}

/// A graph, ready to be displayed.
pub struct Text<'a> {
    graph: &'a Graph,
    detail: Detail,
    depth: usize,
}

impl Graph {
    /// The text form at some level of detail. Displaying the graph itself gives [`Detail::Whole`].
    pub fn text(&self, detail: Detail) -> Text<'_> {
        Text { graph: self, detail, depth: 0 }
    }
}

impl Display for Graph {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.text(Detail::Whole).fmt(f)
    }
}

impl Display for Text<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { graph, detail, depth } = *self;
        let names = graph.values().filter_map(|value| graph.name(value)).map(|name| Word::value(name).to_string());
        let reserved = if detail == Detail::Bare { FxHashSet::default() } else { names.collect() };
        let indent = "  ".repeat(depth + 1);
        let (labels, taken) = Default::default();
        Printer { f, graph, detail, depth, indent, labels, reserved, taken, next_number: 0 }.graph()
    }
}

struct Printer<'a, 'f> {
    f: &'a mut Formatter<'f>,
    graph: &'a Graph,
    detail: Detail,
    depth: usize,
    indent: String,
    labels: FxHashMap<ValueId, String>,
    /// The names of the graph's values, which a numbered value must not take.
    reserved: FxHashSet<String>,
    taken: FxHashSet<String>,
    next_number: usize,
}

impl Printer<'_, '_> {
    fn graph(&mut self) -> fmt::Result {
        let graph = self.graph;
        let inputs = comma_separated(graph.inputs(), |&input| format!("{}: {}", self.define(input), graph.ty(input)));
        writeln!(self.f, "graph({inputs}) {{")?;
        for (_, node) in graph.nodes() {
            node.operands().try_for_each(|value| self.constant(value))?;
            self.node(node)?;
        }
        graph.outputs().iter().try_for_each(|output| self.constant(output.value))?;
        let outputs = comma_separated(graph.outputs(), |output| {
            let label = self.label(Some(output.value));
            let implied = self.detail == Detail::Bare || label[1..] == Word::value(&output.name).to_string();
            if implied { label.to_owned() } else { format!("{label} as {:?}", output.name) }
        });
        write!(self.f, "{}return {outputs}\n{}}}", self.indent, &self.indent[2..])
    }

    /// Prints a constant in front of its first reader.
    fn constant(&mut self, value: ValueId) -> fmt::Result {
        let keyword = match self.graph.source(value) {
            _ if self.labels.contains_key(&value) => return Ok(()),
            Source::Parameter if self.detail != Detail::Bare => "param",
            Source::Constant | Source::Parameter => "const",
            _ => return Ok(()),
        };
        let label = self.define(value);
        let tensor = self.graph.constant(value).ok_or(fmt::Error)?;
        writeln!(self.f, "{}{label} = {keyword} {}", self.indent, Literal(tensor, self.detail))
    }

    fn node(&mut self, node: &Node) -> fmt::Result {
        let inputs = comma_separated(&node.inputs, |&input| self.label(input).to_owned());
        let results = comma_separated(&node.outputs, |&output| match self.detail {
            Detail::Bare => self.define(output),
            _ => format!("{}: {}", self.define(output), self.graph.ty(output)),
        });
        let equals = if results.is_empty() { "=" } else { " =" };
        write!(self.f, "{}{results}{equals} {}({inputs})", self.indent, Word::symbol(&node.op))?;
        self.attrs("", &node.attrs)?;
        if node.stateful {
            self.f.write_str(" stateful")?;
        }
        if self.detail != Detail::Bare {
            if !node.provenance.name.is_empty() {
                write!(self.f, " name {:?}", node.provenance.name)?;
            }
            if !node.provenance.merged.is_empty() {
                write!(self.f, " merged {:?}", node.provenance.merged)?;
            }
        }
        self.attrs(" primal", &node.provenance.primal_attrs)?;
        for region in &node.regions {
            write!(self.f, " {}", Text { graph: region, detail: self.detail, depth: self.depth + 1 })?;
        }
        self.f.write_char('\n')
    }

    fn attrs(&mut self, keyword: &str, attrs: &Attrs) -> fmt::Result {
        let entries = comma_separated(attrs.iter(), |(name, attr)| match attr {
            Attr::Tensor(tensor) => format!("{} = {}", Word::symbol(name), Literal(tensor, self.detail)),
            _ => format!("{} = {attr}", Word::symbol(name)),
        });
        if attrs.is_empty() { Ok(()) } else { write!(self.f, "{keyword} {{{entries}}}") }
    }

    fn define(&mut self, value: ValueId) -> String {
        let named = self.detail != Detail::Bare || self.graph.source(value) == Source::Input;
        let name = self.graph.name(value).filter(|_| named).map(|name| Word::value(name).to_string());
        let word = name.filter(|word| !self.taken.contains(word)).unwrap_or_else(|| {
            loop {
                let number = self.next_number.to_string();
                self.next_number += 1;
                if !self.reserved.contains(&number) && !self.taken.contains(&number) {
                    break number;
                }
            }
        });
        let label = format!("%{word}");
        self.taken.insert(word);
        self.labels.insert(value, label.clone());
        label
    }

    fn label(&self, value: Option<ValueId>) -> &str {
        value.map_or("_", |value| self.labels.get(&value).map_or("%<undefined>", String::as_str))
    }
}

fn comma_separated<T>(items: impl IntoIterator<Item = T>, show: impl FnMut(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

struct Literal<'a>(&'a Tensor, Detail);

impl Display for Literal<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        const BRIEF_LEN: usize = 16;
        let Self(tensor, detail) = *self;
        let elements = match tensor.dtype() {
            _ if detail == Detail::Brief && tensor.len() > BRIEF_LEN => Ok("...".to_owned()),
            DType::String => tensor.strings().map(|all| comma_separated(all, |text| format!("{text:?}"))),
            dtype if dtype.is_container() => {
                tensor.items().map(|all| comma_separated(all, |item| Literal(item, detail).to_string()))
            }
            DType::F64 => tensor.numbers::<f64>().map(|all| comma_separated(all, |x| format!("{x:?}"))),
            dtype if dtype.is_float() => {
                tensor.numbers::<f64>().map(|all| comma_separated(all, |x| format!("{:?}", x as f32)))
            }
            _ => tensor.numbers::<i128>().map(|all| comma_separated(all, |x| x.to_string())),
        };
        write!(f, "{}({})", Type::fixed(tensor.dtype(), tensor.shape()), elements.map_err(|_| fmt::Error)?)
    }
}

/// `{:#}` gives every element of a tensor, so that it parses back.
impl Display for Attr {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(x) => write!(f, "{x}"),
            Self::Int(x) => write!(f, "{x}"),
            Self::Float(x) => write!(f, "{x:?}"),
            Self::Text(x) => write!(f, "{x:?}"),
            Self::DType(x) => write!(f, "{x}"),
            Self::Ints(x) => write!(f, "{x:?}"),
            Self::Floats(x) => write!(f, "{x:?}"),
            Self::Texts(x) => write!(f, "{x:?}"),
            Self::Dims(x) => write!(f, "sizes{x:?}"),
            Self::Tensor(x) => Literal(x, if f.alternate() { Detail::Whole } else { Detail::Brief }).fmt(f),
        }
    }
}
