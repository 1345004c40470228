//! Has the C compiler check that the header agrees with this crate.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use porcini_tensor::{DType, MAX_RANK};

use crate::abi::{self, Attr, Backward, Ids, Kernel, Op, Plugin, Tensor, Type};
use crate::api::{Api, OFFSETS};
use crate::context::Context;
use crate::convert::code;

fn field_size<T, F>(_: fn(&T) -> &F) -> usize {
    size_of::<F>()
}

macro_rules! fields {
    ($ty:ident: $($field:ident),+) => {
        [$(format!(
            "offsetof(Porcini{0}, {1}) == {2} && sizeof(((Porcini{0} *)0)->{1}) == {3}",
            stringify!($ty), stringify!($field), offset_of!($ty, $field), field_size(|x: &$ty| &x.$field)
        )),+]
    };
}

macro_rules! structs {
    ($($ty:ident: $($field:ident),+;)+) => {
        [$([&fields!($ty: $($field),+)[..], &[format!("sizeof(Porcini{}) == {}", stringify!($ty), size_of::<$ty>())]].concat()),+]
    };
}

macro_rules! constants {
    ($($name:ident)+) => { [$(format!("PORCINI_{} == {}", stringify!($name), abi::$name)),+] };
}

#[test]
fn the_header_agrees() {
    let mut facts = structs! {
        Tensor: dtype, rank, shape, count, data;
        Type: dtype, rank, dims;
        Attr: name, kind, integer, number, items, count;
        Ids: ids, count;
        Kernel: compute, prepare, release, dtype, data;
        Op: name, doc, inputs, outputs, const_inputs, attrs, attr_count, flags, infer, kernel;
        Backward: inputs, gradients, input_count, outputs, cotangents, output_count;
        Plugin: version, api_size, load;
        Api: size;
    }
    .concat();
    facts.extend(fields!(Context: api, data, state));
    facts.extend(OFFSETS.iter().map(|(name, at)| format!("offsetof(PorciniApi, {}) == {at}", name.replace("r#", ""))));
    facts.extend(constants!(OTHER NONE UNKNOWN THIS_NODE REPLACE STATEFUL BEGIN END));
    facts.extend(constants!(UNSET INT FLOAT DTYPE TEXT INTS FLOATS TEXTS TENSOR));
    facts.push(format!("PORCINI_PLUGIN_VERSION == {} && PORCINI_MAX_RANK == {MAX_RANK}", abi::VERSION));
    let numbers = DType::ALL.iter().filter(|dtype| dtype.is_plain());
    facts.extend(numbers.map(|&dtype| format!("PORCINI_{} == {}", dtype.name().to_uppercase(), code(dtype))));

    let header = concat!(env!("CARGO_MANIFEST_DIR"), "/../../include/porcini_plugin.h");
    let flags = ["-std=c11", "-fsyntax-only", "-include", header, "-xc", "-"];
    let mut compiler = Command::new("cc").args(flags).stdin(Stdio::piped()).spawn().unwrap();
    let source: String = facts.iter().map(|fact| format!("_Static_assert({fact}, {fact:?});\n")).collect();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
