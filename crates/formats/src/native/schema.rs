//! The manifest's Protocol Buffers messages. A tag never changes its meaning, and is never used again.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Enumeration, Message};

#[derive(Clone, PartialEq, Message)]
pub(super) struct Manifest {
    #[prost(message, required, tag = "1")]
    pub graph: Graph,
    /// A type in the text form for each output, or nothing where none was declared.
    #[prost(string, repeated, tag = "2")]
    pub declared_outputs: Vec<String>,
    #[prost(message, required, tag = "3")]
    pub metadata: Metadata,
    /// The instruction set and the precision that the weights were packed for.
    #[prost(string, tag = "4")]
    pub packed_for: String,
    #[prost(message, repeated, tag = "5")]
    pub packed: Vec<Packed>,
    #[prost(string, repeated, tag = "6")]
    pub scheduled_passes: Vec<String>,
    /// Whether the built-in passes have yet to see the graph.
    #[prost(bool, tag = "7")]
    pub is_unoptimised: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Metadata {
    #[prost(string, tag = "1")]
    pub producer_name: String,
    #[prost(string, tag = "2")]
    pub domain: String,
    #[prost(int64, tag = "3")]
    pub version: i64,
    #[prost(string, tag = "4")]
    pub description: String,
    #[prost(string, tag = "5")]
    pub graph_name: String,
    #[prost(string, tag = "6")]
    pub graph_description: String,
    #[prost(btree_map = "string, string", tag = "7")]
    pub custom: BTreeMap<String, String>,
}

/// Values are numbered in order: the inputs, the literals, and then each node's results.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub inputs: Vec<Input>,
    #[prost(message, repeated, tag = "2")]
    pub literals: Vec<Literal>,
    #[prost(message, repeated, tag = "3")]
    pub nodes: Vec<Node>,
    #[prost(message, repeated, tag = "4")]
    pub outputs: Vec<Output>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Input {
    #[prost(string, tag = "1")]
    pub name: String,
    /// In the text form.
    #[prost(string, tag = "2")]
    pub ty: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Literal {
    #[prost(string, optional, tag = "1")]
    pub name: Option<String>,
    #[prost(bool, tag = "2")]
    pub is_parameter: bool,
    #[prost(message, required, tag = "3")]
    pub tensor: Tensor,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Output {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint64, tag = "2")]
    pub value: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Node {
    #[prost(string, tag = "1")]
    pub op: String,
    #[prost(btree_map = "string, message", tag = "2")]
    pub attrs: BTreeMap<String, Attr>,
    /// A value's number, or -1 for an operand that is left out.
    #[prost(sint64, repeated, tag = "3")]
    pub inputs: Vec<i64>,
    /// A name for each, which may be empty. Their types are inferred on loading.
    #[prost(string, repeated, tag = "4")]
    pub results: Vec<String>,
    #[prost(message, repeated, tag = "5")]
    pub regions: Vec<Graph>,
    #[prost(bool, tag = "6")]
    pub stateful: bool,
    #[prost(string, tag = "7")]
    pub name: String,
    #[prost(string, repeated, tag = "8")]
    pub merged: Vec<String>,
    #[prost(btree_map = "string, message", tag = "9")]
    pub primal_attrs: BTreeMap<String, Attr>,
}

/// A single value is a list of one.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Attr {
    #[prost(enumeration = "Kind", tag = "1")]
    pub kind: i32,
    #[prost(sint64, repeated, tag = "2")]
    pub ints: Vec<i64>,
    #[prost(double, repeated, tag = "3")]
    pub floats: Vec<f64>,
    #[prost(string, repeated, tag = "4")]
    pub texts: Vec<String>,
    #[prost(message, optional, tag = "5")]
    pub tensor: Option<Tensor>,
}

/// Its elements are in one of `inline`, `placed`, `strings` and `items`.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Tensor {
    #[prost(string, tag = "1")]
    pub dtype: String,
    #[prost(uint64, repeated, tag = "2")]
    pub shape: Vec<u64>,
    #[prost(bytes = "bytes", tag = "3")]
    pub inline: Bytes,
    #[prost(message, optional, tag = "4")]
    pub placed: Option<Placed>,
    #[prost(string, repeated, tag = "5")]
    pub strings: Vec<String>,
    #[prost(message, repeated, tag = "6")]
    pub items: Vec<Tensor>,
    /// Whether elements of under a byte are a stream of bits. Since version 2.
    #[prost(bool, tag = "7")]
    pub shares_bytes: bool,
}

/// Elements in the section of tensors or, if they have a panel width, in that of packed weights.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Placed {
    #[prost(message, required, tag = "1")]
    pub span: Span,
    #[prost(bytes = "vec", tag = "2")]
    pub fingerprint: Vec<u8>,
    #[prost(uint32, tag = "3")]
    pub panel_width: u32,
    #[prost(bool, tag = "4")]
    pub is_transposed: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Packed {
    #[prost(message, required, tag = "1")]
    pub span: Span,
    /// Of the tensor that they were packed from.
    #[prost(bytes = "vec", tag = "2")]
    pub fingerprint: Vec<u8>,
    #[prost(string, tag = "3")]
    pub layout: String,
}

/// A part of a section.
#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Span {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(uint64, tag = "2")]
    pub len: u64,
}

/// What an attribute holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub(super) enum Kind {
    Bool = 0,
    Int = 1,
    Float = 2,
    Text = 3,
    DType = 4,
    Ints = 5,
    Floats = 6,
    Texts = 7,
    Dims = 8,
    Tensor = 9,
}
