//! Reads the text form.

use std::str::FromStr;

use porcini_tensor::{DType, Error, Result, Tensor};
use rustc_hash::FxHashMap;

use super::scanner::Scanner;
use crate::{Attr, Attrs, Dim, Graph, MAX_NESTING, Node, Symbol, Type, ValueId};

/// How deeply regions and the calls inside a size may nest, together.
const MAX_DEPTH: usize = MAX_NESTING + 100;

impl FromStr for Graph {
    type Err = Error;

    /// Parses the text form. A result whose type is not written gets a placeholder until types are inferred.
    fn from_str(text: &str) -> Result<Self> {
        let graph = Parser::whole(text, Parser::graph)?;
        graph.verify()?;
        Ok(graph)
    }
}

impl FromStr for Type {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Parser::whole(text, Parser::ty)
    }
}

impl FromStr for Attr {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Parser::whole(text, Parser::attr)
    }
}

struct Parser<'a> {
    scanner: Scanner<'a>,
    depth: usize,
}

/// A graph being read, with the labels defined in it so far.
#[derive(Default)]
struct Scope {
    graph: Graph,
    labels: FxHashMap<String, ValueId>,
}

impl<'a> Parser<'a> {
    fn whole<T>(text: &'a str, part: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let mut parser = Self { scanner: Scanner::new(text), depth: 0 };
        let parsed = part(&mut parser)?;
        if parser.scanner.peek().is_some() { Err(parser.scanner.expected("the end")) } else { Ok(parsed) }
    }

    fn nested<T>(&mut self, part: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_DEPTH {
            return Err(self.scanner.fault("nested too deeply"));
        }
        self.depth += 1;
        let parsed = part(self);
        self.depth -= 1;
        parsed
    }

    /// Items between commas, up to and including `close`.
    fn until<T>(&mut self, close: &str, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while !self.scanner.eat(close) {
            if !items.is_empty() && !self.scanner.eat(",") {
                return Err(self.scanner.expected(format_args!("`,` or `{close}`")));
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn list<T>(&mut self, brackets: &str, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.scanner.expect(&brackets[..1])?;
        self.until(&brackets[1..], item)
    }

    fn graph(&mut self) -> Result<Graph> {
        let mut scope = Scope::default();
        self.scanner.expect("graph")?;
        for (label, ty) in self.list("()", Self::typed_label)? {
            let ty = ty.ok_or_else(|| self.scanner.fault(format_args!("the input %{label} needs a type")))?;
            let input = scope.graph.add_input(&*label, ty);
            self.define(&mut scope, label, input)?;
        }
        self.scanner.expect("{")?;
        while !self.scanner.eat("return") {
            self.statement(&mut scope)?;
        }
        self.until("}", |parser| {
            let (label, value) = parser.value(&scope)?;
            let name = if parser.scanner.eat("as") { parser.scanner.string()? } else { label };
            scope.graph.add_output(name, value);
            Ok(())
        })?;
        Ok(scope.graph)
    }

    fn statement(&mut self, scope: &mut Scope) -> Result<()> {
        let mut results = self.until("=", Self::typed_label)?;
        if let ("const" | "param", 1) = (self.scanner.peek_word(), results.len()) {
            let (keyword, (label, _)) = (self.scanner.name()?, results.remove(0));
            let dtype = self.dtype()?;
            let tensor = self.tensor(dtype)?;
            let graph = &mut scope.graph;
            let value =
                if keyword == "param" { graph.add_parameter(&*label, tensor) } else { graph.add_constant(tensor) };
            return self.define(scope, label, value);
        }
        let node = self.node(scope)?;
        let types = results.iter().map(|(_, ty)| ty.clone().unwrap_or(Type::unranked(DType::F32)));
        let id = scope.graph.insert(None, node, types);
        let outputs = scope.graph[id].outputs.clone();
        results.into_iter().zip(outputs).try_for_each(|((label, _), value)| self.define(scope, label, value))
    }

    fn node(&mut self, scope: &Scope) -> Result<Node> {
        let mut node = Node { op: self.scanner.name()?.into(), ..Node::default() };
        let operand = |parser: &mut Self| Ok(if parser.scanner.eat("_") { None } else { Some(parser.value(scope)?.1) });
        node.inputs = self.list("()", operand)?.into();
        if self.scanner.peek() == Some('{') {
            node.attrs = self.attrs()?;
        }
        node.stateful = self.scanner.eat("stateful");
        if self.scanner.eat("name") {
            node.provenance.name = self.scanner.string()?.into();
        }
        if self.scanner.eat("merged") {
            node.provenance.merged = self.list("[]", |parser| Ok(parser.scanner.string()?.into()))?;
        }
        if self.scanner.eat("primal") {
            node.provenance.primal_attrs = self.attrs()?;
        }
        while self.scanner.peek_word() == "graph" {
            node.regions.push(self.nested(Self::graph)?);
        }
        Ok(node)
    }

    fn define(&self, scope: &mut Scope, label: String, value: ValueId) -> Result<()> {
        if scope.labels.contains_key(&label) {
            return Err(self.scanner.fault(format_args!("%{label} is defined twice")));
        }
        scope.graph.set_name(value, &*label);
        scope.labels.insert(label, value);
        Ok(())
    }

    fn label(&mut self) -> Result<String> {
        self.scanner.expect("%")?;
        self.scanner.name()
    }

    fn typed_label(&mut self) -> Result<(String, Option<Type>)> {
        Ok((self.label()?, self.scanner.eat(":").then(|| self.ty()).transpose()?))
    }

    fn value(&mut self, scope: &Scope) -> Result<(String, ValueId)> {
        let label = self.label()?;
        match scope.labels.get(&label) {
            Some(&value) => Ok((label, value)),
            None => Err(self.scanner.fault(format_args!("%{label} is not defined"))),
        }
    }

    fn attrs(&mut self) -> Result<Attrs> {
        let mut attrs = Attrs::default();
        self.list("{}", |parser| {
            let name = parser.scanner.name()?;
            parser.scanner.expect("=")?;
            attrs.set(name, parser.attr()?);
            Ok(())
        })?;
        Ok(attrs)
    }

    fn attr(&mut self) -> Result<Attr> {
        Ok(match (self.scanner.peek(), self.scanner.peek_word()) {
            (Some('"'), _) => Attr::Text(self.scanner.string()?),
            (Some('['), _) => self.attr_list()?,
            (_, "true" | "false") => Attr::Bool(self.scanner.name()? == "true"),
            _ if self.scanner.eat("sizes") => Attr::Dims(self.list("[]", Self::dim)?),
            (_, word) if word.parse::<DType>().is_ok() => match self.dtype()? {
                dtype if self.scanner.peek() == Some('[') => Attr::Tensor(self.tensor(dtype)?),
                dtype => Attr::DType(dtype),
            },
            _ => {
                let text = self.scanner.number_text();
                let number = text.parse().map(Attr::Int).or_else(|_| text.parse().map(Attr::Float));
                number.map_err(|_| self.scanner.fault(format_args!("`{text}` is not an attribute's value")))?
            }
        })
    }

    fn attr_list(&mut self) -> Result<Attr> {
        self.scanner.expect("[")?;
        if self.scanner.peek() == Some('"') {
            return self.until("]", |parser| parser.scanner.string()).map(Attr::Texts);
        }
        let texts = self.until("]", |parser| Ok(parser.scanner.number_text()))?;
        let ints = texts.iter().map(|text| text.parse()).collect::<Result<_, _>>().map(Attr::Ints);
        let floats = |_| texts.iter().map(|text| text.parse()).collect::<Result<_, _>>().map(Attr::Floats);
        ints.or_else(floats).map_err(|_| self.scanner.fault(format_args!("{texts:?} is not a list of numbers")))
    }

    fn tensor(&mut self, dtype: DType) -> Result<Tensor> {
        let shape: Vec<usize> = self.list("[]", |parser| parser.scanner.number())?;
        let tensor = match dtype {
            DType::String => Tensor::from_strings(&shape, self.list("()", |parser| parser.scanner.string())?),
            _ if dtype.is_container() => {
                let item = |parser: &mut Self| parser.dtype().and_then(|dtype| parser.tensor(dtype));
                Tensor::container(dtype, self.nested(|parser| parser.list("()", item))?)
            }
            _ if dtype.is_float() => {
                Tensor::from_numbers::<f64>(dtype, &shape, &self.list("()", |parser| parser.scanner.number())?)
            }
            _ => Tensor::from_numbers::<i128>(dtype, &shape, &self.list("()", |parser| parser.scanner.number())?),
        };
        tensor.map_err(|error| self.scanner.fault(error))
    }

    fn dtype(&mut self) -> Result<DType> {
        self.scanner.name()?.parse().map_err(|error| self.scanner.fault(error))
    }

    fn ty(&mut self) -> Result<Type> {
        let dtype = self.dtype()?;
        let has_items = dtype.is_container() && self.scanner.eat("<");
        let items = has_items.then(|| self.nested(|parser| parser.until(">", Self::ty))).transpose()?;
        self.scanner.expect("[")?;
        let dims = match self.scanner.eat("*") {
            true => self.scanner.expect("]").map(|()| None)?,
            false => Some(self.until("]", Self::dim)?.into()),
        };
        Ok(Type { dims, items: items.map(Into::into), ..Type::unranked(dtype) })
    }

    fn dim(&mut self) -> Result<Dim> {
        let mut sum = Dim::Known(0);
        loop {
            let mut term = Dim::Known(if self.scanner.eat("-") { -1 } else { 1 });
            while {
                term = &term * &self.dim_factor()?;
                self.scanner.eat("*")
            } {}
            sum = &sum + &term;
            if !self.scanner.eat("+") && self.scanner.peek() != Some('-') {
                return Ok(sum);
            }
        }
    }

    fn dim_factor(&mut self) -> Result<Dim> {
        let fresh = self.scanner.eat("?");
        let quoted = self.scanner.peek() == Some('"');
        if fresh && self.scanner.peek_word().is_empty() {
            return Ok(Dim::Unknown);
        }
        let word = self.scanner.name()?;
        let dim = match () {
            () if fresh => word.parse::<i32>().ok().map(|number| Symbol::Fresh(number as u32).into()),
            () if quoted => Some(Dim::named(&word)),
            () if word.starts_with(|c: char| c.is_ascii_digit()) => word.parse().ok().map(Dim::Known),
            () if self.scanner.peek() == Some('(') => {
                Dim::call_named(&word, self.nested(|parser| parser.list("()", Self::dim))?)
            }
            () => Some(Dim::named(&word)),
        };
        dim.ok_or_else(|| self.scanner.fault(format_args!("`{word}` is not a size")))
    }
}
