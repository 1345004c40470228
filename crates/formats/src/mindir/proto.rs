//! The parts of MindIR's protobuf schema that bear on a model's results. It resembles ONNX's, with other numbers.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

#[derive(Clone, Message)]
pub struct ModelProto {
    #[prost(string, tag = "2")]
    pub producer_name: String,
    #[prost(string, tag = "5")]
    pub model_version: String,
    #[prost(message, optional, tag = "7")]
    pub graph: Option<GraphProto>,
    #[prost(message, repeated, tag = "8")]
    pub functions: Vec<GraphProto>,
    #[prost(bool, optional, tag = "10")]
    pub little_endian: Option<bool>,
    #[prost(message, repeated, tag = "12")]
    pub primitives: Vec<PrimitiveProto>,
    #[prost(int64, tag = "13")]
    pub mind_ir_version: i64,
    #[prost(btree_map = "string, string", tag = "14")]
    pub user_info: BTreeMap<String, String>,
}

#[derive(Clone, Message)]
pub struct GraphProto {
    #[prost(message, repeated, tag = "1")]
    pub node: Vec<NodeProto>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "3")]
    pub parameter: Vec<TensorProto>,
    #[prost(message, repeated, tag = "5")]
    pub input: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = "6")]
    pub output: Vec<ValueInfoProto>,
}

#[derive(Clone, Message)]
pub struct NodeProto {
    #[prost(string, repeated, tag = "1")]
    pub input: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub output: Vec<String>,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attribute: Vec<AttributeProto>,
    /// The node's path among the model's cells.
    #[prost(string, tag = "7")]
    pub domain: String,
    #[prost(message, repeated, tag = "9")]
    pub primal_attr: Vec<AttributeProto>,
}

impl NodeProto {
    /// The name of its one result.
    pub fn result(&self) -> &str {
        self.output.first().map_or("", String::as_str)
    }

    /// How messages and provenance name it.
    pub fn label(&self) -> &str {
        if self.domain.len() > 1 { &self.domain } else { self.result() }
    }

    /// What MindSpore inferred about its result.
    pub fn recorded(&self) -> Option<&AttributeProto> {
        let is_named = |it: &AttributeProto| it.name == "shape" && it.ref_attr_name.is_empty();
        self.attribute.iter().find(|it| is_named(it) || it.ref_attr_name.starts_with("shape:"))
    }
}

#[derive(Clone, Message)]
pub struct PrimitiveProto {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub op_type: String,
    #[prost(message, repeated, tag = "3")]
    pub attribute: Vec<AttributeProto>,
    #[prost(string, tag = "4")]
    pub instance_name: String,
}

#[derive(Clone, Message)]
pub struct ValueInfoProto {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub tensor: Vec<TensorProto>,
    #[prost(message, optional, tag = "5")]
    pub attr_info: Option<AttributeProto>,
}

#[derive(Clone, Message)]
pub struct AttributeProto {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, tag = "2")]
    pub f: f32,
    #[prost(int64, tag = "3")]
    pub i: i64,
    #[prost(double, tag = "4")]
    pub d: f64,
    #[prost(bytes = "bytes", tag = "5")]
    pub s: Bytes,
    #[prost(float, repeated, tag = "8")]
    pub floats: Vec<f32>,
    #[prost(double, repeated, tag = "9")]
    pub doubles: Vec<f64>,
    #[prost(int64, repeated, tag = "10")]
    pub ints: Vec<i64>,
    #[prost(bytes = "bytes", repeated, tag = "11")]
    pub strings: Vec<Bytes>,
    #[prost(message, repeated, tag = "12")]
    pub tensors: Vec<TensorProto>,
    /// Where 1.x spells out the attribute's kind.
    #[prost(string, tag = "15")]
    pub ref_attr_name: String,
    #[prost(int32, tag = "16")]
    pub r#type: i32,
    #[prost(message, repeated, tag = "17")]
    pub values: Vec<AttributeProto>,
    #[prost(message, optional, tag = "18")]
    pub seq_info: Option<SeqInfoProto>,
}

impl AttributeProto {
    /// Whether it describes a tuple whose length is fixed.
    pub fn is_tuple(&self) -> bool {
        matches!(self.r#type, kind::TUPLE | kind::LIST) && !self.seq_info.as_ref().is_some_and(|it| it.is_dyn_len)
    }
}

#[derive(Clone, Message)]
pub struct SeqInfoProto {
    #[prost(bool, tag = "1")]
    pub is_dyn_len: bool,
}

/// The kinds of attribute. Those up to 16 are element types.
pub mod kind {
    pub const STRING: i32 = 8;
    pub const TENSOR: i32 = 17;
    pub const TENSORS: i32 = 19;
    pub const TUPLE: i32 = 20;
    pub const LIST: i32 = 21;
    pub const UMONAD: i32 = 23;
    pub const IOMONAD: i32 = 24;
    pub const NONE: i32 = 25;
    pub const SCALAR: i32 = 39;
}

#[derive(Clone, Message)]
pub struct TensorProto {
    #[prost(int64, repeated, tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(string, tag = "7")]
    pub name: String,
    #[prost(bytes = "bytes", optional, tag = "9")]
    pub raw_data: Option<Bytes>,
    #[prost(message, optional, tag = "12")]
    pub external_data: Option<ExternalDataProto>,
    #[prost(string, tag = "13")]
    pub ref_key: String,
    #[prost(int32, tag = "16")]
    pub compression_type: i32,
    #[prost(bytes = "bytes", repeated, tag = "17")]
    pub quant_params: Vec<Bytes>,
}

#[derive(Clone, Message)]
pub struct ExternalDataProto {
    #[prost(string, tag = "1")]
    pub location: String,
    #[prost(uint64, tag = "2")]
    pub offset: u64,
}
