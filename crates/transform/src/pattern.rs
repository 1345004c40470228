//! Patterns of nodes, written as text, so that Rust, Python and C say them alike.

use std::ops::Index;
use std::str::FromStr;

use porcini_ir::{Graph, NodeId, ValueId};
use porcini_ops::{OpRegistry, operand_type};
use porcini_tensor::{Error, Result, Tensor, bail, ensure};

/// The operators whose two operands match in either order.
const COMMUTATIVE: &[&str] = &["Add", "Mul", "Min", "Max", "And", "Or", "Xor", "Equal"];

/// The most operators in a pattern. Each may double the ways to match.
const MAX_OPERATORS: usize = 32;

/// A tree of operators, such as `Mul(x, gate = Sigmoid(x))`.
///
/// | Part | Matches |
/// | --- | --- |
/// | `Op(a, b)` | A result of that operator, whose operands match. Those of `Add`, `Mul` and the like may be swapped |
/// | `x` | Any value, and names it. The same name twice is the same value |
/// | `const x` | A constant or a weight, even one that has become an attribute |
/// | `x = Op(a)` | What `Op(a)` matches, and names it |
/// | `0.5` | A constant of one element, which is that number in its own type |
/// | `_` | Anything, even an operand that is left out |
/// | `...` | Any further operands |
#[derive(Clone, Debug)]
pub struct Pattern(Part);

#[derive(Clone, Debug)]
enum Part {
    Anything,
    Constant,
    Number(f64),
    Named(String, Box<Part>),
    Op { name: String, operands: Vec<Part>, has_more: bool },
}

/// Where a [`Pattern`] was found. Index it by the pattern's names.
#[derive(Clone, Debug)]
pub struct Match {
    /// The node of the outermost operator.
    pub node: NodeId,
    /// The values that the pattern names.
    pub captures: Vec<(String, ValueId)>,
}

impl Index<&str> for Match {
    type Output = ValueId;

    fn index(&self, name: &str) -> &ValueId {
        let found = self.captures.iter().find(|(own, _)| own == name);
        &found.unwrap_or_else(|| panic!("the pattern names no value {name:?}")).1
    }
}

/// An operand as a pattern sees it.
#[derive(Clone, PartialEq)]
enum Seen {
    Value(ValueId),
    Attribute(Tensor),
    Absent,
}

type Bindings<'p> = Vec<(&'p str, Seen)>;

impl Pattern {
    /// Refuses a pattern that could never match because of a name that is no operator's.
    pub fn check(&self, ops: &OpRegistry) -> Result<()> {
        let mut pending = vec![&self.0];
        while let Some(part) = pending.pop() {
            match part {
                Part::Named(_, inner) => pending.push(inner),
                Part::Op { name, operands, .. } => pending.extend(ops.get(name).map(|_| operands)?),
                _ => {}
            }
        }
        Ok(())
    }

    /// Matches at one node. A captured constant that had become an attribute is added to the graph as a literal.
    pub(crate) fn match_at(&self, graph: &mut Graph, ops: &OpRegistry, node: NodeId) -> Option<Match> {
        let matcher = Matcher { graph, ops };
        let bindings = match (&self.0, graph[node].outputs.first()) {
            (Part::Op { .. }, _) => matcher.node(&self.0, node, Vec::new()),
            (_, result) => matcher.part(&self.0, &Seen::Value(*result?), Vec::new()),
        };
        let captures = bindings.into_iter().next()?.into_iter().filter_map(|(name, seen)| match seen {
            Seen::Value(value) => Some((name.to_owned(), value)),
            Seen::Attribute(tensor) => Some((name.to_owned(), graph.add_constant(tensor))),
            Seen::Absent => None,
        });
        Some(Match { node, captures: captures.collect() })
    }
}

struct Matcher<'a> {
    graph: &'a Graph,
    ops: &'a OpRegistry,
}

impl Matcher<'_> {
    /// Every way to extend `bindings` so that the part matches.
    fn part<'p>(&self, part: &'p Part, seen: &Seen, mut bindings: Bindings<'p>) -> Vec<Bindings<'p>> {
        let constant = match seen {
            Seen::Value(value) => self.graph.constant(*value),
            Seen::Attribute(tensor) => Some(tensor),
            Seen::Absent => None,
        };
        let fits = match (part, seen) {
            (Part::Anything, _) => true,
            (_, Seen::Absent) => false,
            (Part::Constant, _) => constant.is_some(),
            (Part::Number(number), _) => constant.is_some_and(|tensor| is_number(tensor, *number)),
            (Part::Named(name, inner), _) => {
                match bindings.iter().find(|(own, _)| own == name) {
                    Some((_, earlier)) if earlier != seen => return Vec::new(),
                    Some(_) => {}
                    None => bindings.push((name, seen.clone())),
                }
                return self.part(inner, seen, bindings);
            }
            (Part::Op { .. }, Seen::Value(value)) => {
                return self.graph.producer(*value).map_or(Vec::new(), |id| self.node(part, id, bindings));
            }
            (Part::Op { .. }, Seen::Attribute(_)) => false,
        };
        Vec::from_iter(fits.then_some(bindings))
    }

    fn node<'p>(&self, part: &'p Part, id: NodeId, bindings: Bindings<'p>) -> Vec<Bindings<'p>> {
        let (node, Part::Op { name, operands, has_more }) = (&self.graph[id], part) else { return Vec::new() };
        let Some(def) = self.ops.get(name).ok().filter(|_| *node.op == **name) else { return Vec::new() };
        let seen = |index| match (node.input(index), operand_type(self.graph, self.ops, node, index)) {
            (Some(value), _) => Seen::Value(value),
            (None, ty) => ty.and_then(|ty| ty.as_constant().cloned()).map_or(Seen::Absent, Seen::Attribute),
        };
        let count = node.inputs.len().max(def.signature.inputs.len());
        if !has_more && (operands.len()..count).any(|index| seen(index) != Seen::Absent) {
            return Vec::new();
        }
        let ways = if COMMUTATIVE.contains(&&**name) && node.inputs.len() == 2 { 0..2 } else { 0..1 };
        let matches = |swap: usize| {
            operands.iter().enumerate().fold(vec![bindings.clone()], |found, (index, operand)| {
                let seen = seen(index ^ swap);
                let mut all: Vec<_> = found.into_iter().flat_map(|found| self.part(operand, &seen, found)).collect();
                all.dedup();
                all
            })
        };
        ways.flat_map(matches).collect()
    }
}

fn is_number(tensor: &Tensor, number: f64) -> bool {
    let rounded = || Tensor::scalar(tensor.dtype(), number).and_then(|scalar| scalar.item::<f64>());
    let wanted = if tensor.dtype().is_float() { rounded().ok() } else { Some(number) };
    tensor.len() == 1 && tensor.item::<f64>().is_ok_and(|own| Some(own) == wanted)
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let count = text.matches(['(', '=']).count();
            ensure!(count <= MAX_OPERATORS, Limit: "it has more than {MAX_OPERATORS} operators and names of them");
            let mut parser = Parser(text);
            let part = parser.part()?;
            ensure!(parser.0.trim().is_empty(), "expected its end at {:?}", parser.0);
            let outermost = if let Part::Named(_, inner) = &part { inner } else { &part };
            ensure!(matches!(outermost, Part::Op { .. }), "it must start with an operator, as `Relu(x)` does");
            Ok(Self(part))
        };
        parse().map_err(|error: Error| error.at(format!("the pattern {text:?}")))
    }
}

/// The text that is still to be read.
struct Parser<'a>(&'a str);

impl<'a> Parser<'a> {
    fn eat(&mut self, token: &str) -> bool {
        self.0.trim_start().strip_prefix(token).map(|rest| self.0 = rest).is_some()
    }

    fn word(&mut self) -> Result<&'a str> {
        let text = self.0.trim_start();
        let (word, rest) =
            text.split_at(text.find(|c: char| c.is_whitespace() || "(),=".contains(c)).unwrap_or(text.len()));
        ensure!(!word.is_empty(), "expected a name or a number at {text:?}");
        self.0 = rest;
        Ok(word)
    }

    fn part(&mut self) -> Result<Part> {
        let named = |name: &str, inner| Part::Named(name.to_owned(), Box::new(inner));
        Ok(match self.word()? {
            "_" => Part::Anything,
            "const" => match self.word()? {
                "_" => Part::Constant,
                name => named(name, Part::Constant),
            },
            name if self.eat("=") => named(name, self.part()?),
            name if self.eat("(") => self.operator(name)?,
            word => word.parse().map_or_else(|_| named(word, Part::Anything), Part::Number),
        })
    }

    fn operator(&mut self, name: &str) -> Result<Part> {
        let (mut operands, mut has_more) = (Vec::new(), false);
        while !self.eat(")") {
            if has_more || !(operands.is_empty() || self.eat(",")) {
                bail!("expected `)` at {:?}", self.0);
            }
            has_more = self.eat("...");
            operands.extend((!has_more).then(|| self.part()).transpose()?);
        }
        Ok(Part::Op { name: name.to_owned(), operands, has_more })
    }
}
