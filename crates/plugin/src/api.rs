//! The table of functions that a plug-in calls. Each is the method of [`Context`] that has its name.

use std::ffi::{c_char, c_int};

use crate::abi::{Attr, Callback, Id, Ids, Kernel, Op, Opaque, Predicate, Rule, Tensor, Text, Type};
use crate::context::{Context, Failed};

macro_rules! table {
    ($(fn $name:ident($($arg:ident: $ty:ty),*) $(-> $result:ty)?;)+) => {
        #[repr(C)]
        pub struct Api {
            pub size: usize,
            $(pub $name: extern "C" fn(Option<&mut Context>, $($ty),*) $(-> $result)?,)+
        }

        pub static API: Api = Api {
            size: size_of::<Api>(),
            $($name: {
                extern "C" fn shim(cx: Option<&mut Context>, $($arg: $ty),*) $(-> $result)? {
                    cx.and_then(|cx| cx.serve(stringify!($name), |cx| cx.$name($($arg),*))).unwrap_or_default()
                }
                shim
            },)+
        };

        #[cfg(test)]
        pub const OFFSETS: &[(&str, usize)] = &[$((stringify!($name), std::mem::offset_of!(Api, $name))),+];
    };
}

// Plug-ins are built with these positions, so a new function goes at the end.
table! {
    fn fail(message: Text) -> Failed;

    fn add_op(op: Option<&Op>);
    fn add_kernel(op: Text, kernel: Option<&Kernel>, flags: u32);
    fn add_reference(op: Text, kernel: Option<&Kernel>, flags: u32);
    fn add_pass(name: Text, doc: Text, run: Option<Callback>, data: Opaque);
    fn schedule(position: i32, pass: Text);

    fn attr(node: Id, name: Text, kind: i32) -> Attr;
    fn constant(value: Id) -> Tensor;
    fn combine_sizes(a: i64, sign: c_char, b: i64) -> i64;

    fn nodes() -> Ids;
    fn graph_inputs() -> Ids;
    fn graph_outputs() -> Ids;
    fn op(node: Id) -> Text;
    fn name(node: Id) -> Text;
    fn input(node: Id, index: usize) -> Id;
    fn input_count(node: Id) -> usize;
    fn output(node: Id, index: usize) -> Id;
    fn producer(value: Id) -> Id;
    fn readers(value: Id) -> Ids;
    fn r#type(value: Id) -> Type;
    fn r#match(node: Id, pattern: Text) -> c_int;
    fn captured(name: Text) -> Id;
    fn build(op: Text, inputs: *const Id, input_count: usize, attrs: *const Attr, attr_count: usize) -> Id;
    fn add_constant(tensor: Option<&Tensor>) -> Id;
    fn set_constant(value: Id, tensor: Option<&Tensor>);
    fn replace(old: Id, new: Id);
    fn set_input(node: Id, index: usize, value: Id);
    fn set_attr(node: Id, attr: Option<&Attr>);
    fn remove(node: Id);

    fn add_gradient(op: Text, rule: Option<Rule>, data: Opaque, flags: u32);
    fn add_predicate(name: Text, function: Option<Predicate>, data: Opaque);
}
