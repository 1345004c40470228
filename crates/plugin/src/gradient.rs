//! A plug-in's gradient rules, which build nodes as its passes do.

use std::sync::Arc;

use porcini_ops::{Expr, Gradient};
use porcini_tensor::Result;
use porcini_transform::Editor;

use crate::abi::{self, Id, Opaque};
use crate::context::{Context, Scope};
use crate::graph::{Editing, value_id};
use crate::library::Library;

pub fn rule(library: Arc<Library>, rule: abi::Rule, data: Opaque) -> Gradient {
    Gradient::new(move |g| {
        let id = |x: Expr| x.value().map_or(0, value_id);
        let cotangent = |index: usize| if g.outputs[index].dtype().is_float() { id(g.cotangent(index)) } else { 0 };
        let [inputs, outputs] = [&g.inputs, &g.outputs].map(|values| Vec::from_iter(values.iter().copied().map(id)));
        let (cotangents, mut gradients) =
            (Vec::from_iter((0..outputs.len()).map(cotangent)), vec![0 as Id; inputs.len()]);
        let node = abi::Backward {
            inputs: inputs.as_ptr(),
            gradients: gradients.as_mut_ptr(),
            input_count: inputs.len(),
            outputs: outputs.as_ptr(),
            cotangents: cotangents.as_ptr(),
            output_count: outputs.len(),
        };
        let values = g.b.lend(|graph, site| {
            let mut editor = Editor::new(std::mem::take(graph), g.b.registry());
            editor.site = site.clone();
            let mut cx = Context::new(&library, data, Scope::Pass(Editing::new(&mut editor, Some(&g.node.attrs))));
            // SAFETY: the library is open, and the lists have these lengths and outlive the call.
            let status = unsafe { rule(&mut cx, &node) };
            let outcome = cx.outcome("gradient", status);
            drop(cx);
            let given = Editing::new(&mut editor, None);
            let values = gradients.iter().map(|&id| given.optional_value(id)).collect::<Result<Vec<_>>>();
            *graph = editor.into_graph();
            outcome.and(values.map_err(|fault| library.blame(fault.at("what its gradient function gave"))))
        })?;
        Ok(g.b.exprs(&values))
    })
}
