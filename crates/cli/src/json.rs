//! Results as scripts read them.

use std::io::{self, Write};

use porcini::{DType, Result, Tensor, TensorInfo};
use serde_json::{Value, json};

/// One document, on one line.
pub fn write(out: &mut dyn Write, document: &Value) -> io::Result<()> {
    writeln!(out, "{document}")
}

/// JSON has no numbers that are not finite, so those are the strings `NaN`, `inf` and `-inf`.
pub fn float(x: f64) -> Value {
    if x.is_finite() { x.into() } else { x.to_string().into() }
}

/// An input or an output as the model declares it. A symbolic size is a string.
pub fn declared(info: &TensorInfo) -> Value {
    let size = |dim: &porcini::Dim| dim.known().map_or_else(|| dim.to_string().into(), Value::from);
    let shape = info.shape.as_ref().map(|shape| Value::from_iter(shape.iter().map(size)));
    json!({"name": *info.name, "dtype": info.dtype.to_string(), "shape": shape})
}

pub fn described(name: &str, tensor: &Tensor) -> Value {
    json!({"name": name, "dtype": tensor.dtype().to_string(), "shape": tensor.shape()})
}

/// A tensor's elements in row-major order, or a container's items.
pub fn values(tensor: &Tensor) -> Result<Value> {
    let item =
        |item: &Tensor| Ok(json!({"dtype": item.dtype().to_string(), "shape": item.shape(), "values": values(item)?}));
    Ok(match tensor.dtype() {
        DType::String => json!(tensor.strings()?),
        DType::Bool => tensor.numbers::<i128>()?.into_iter().map(|x| x != 0).collect(),
        dtype if dtype.is_container() => tensor.items()?.into_iter().map(item).collect::<Result<_>>()?,
        dtype if dtype.is_int() => json!(tensor.numbers::<i128>()?),
        _ => tensor.numbers::<f64>()?.into_iter().map(float).collect(),
    })
}
