//! What a plug-in may do while it loads.

use porcini_ops::{IfTaken, Implementation, Kind, OpRegistry, Operator, Port, Rule};
use porcini_tensor::{Context as _, Result, bail, ensure, error};
use porcini_transform::{PassDef, Position};

use crate::abi::{self, Callback, Opaque, Text, given, slice};
use crate::context::{Context, Scope};
use crate::convert::read_attr;
use crate::{gradient, graph, operator};

/// The registry that a plug-in is loaded into.
#[allow(missing_docs, reason = "each method does what its name says")]
pub trait Host {
    fn ops(&self) -> &OpRegistry;
    fn set_op(&mut self, op: Operator, if_taken: IfTaken) -> Result<()>;
    fn set_rule(&mut self, op: &str, rule: Rule, if_taken: IfTaken) -> Result<()>;
    fn add_pass(&mut self, pass: PassDef) -> Result<()>;
    fn add_predicate(
        &mut self,
        name: &str,
        function: Box<dyn Fn(f32, f32) -> Result<bool> + Send + Sync>,
    ) -> Result<()>;
    fn schedule(&mut self, position: Position, pass: &str) -> Result<()>;
}

impl Context<'_> {
    pub fn add_op(&mut self, op: Option<&abi::Op>) -> Result<()> {
        let op = given(op)?;
        let name = op.name.get()?;
        let operator = self.operator(name, op).at(|| name)?;
        self.host()?.set_op(operator, if_taken(op.flags & !abi::STATEFUL)?)
    }

    pub fn add_kernel(&mut self, op: Text, kernel: Option<&abi::Kernel>, flags: u32) -> Result<()> {
        self.add_rule(op.get()?, Rule::Kernel, given(kernel)?, flags)
    }

    pub fn add_reference(&mut self, op: Text, kernel: Option<&abi::Kernel>, flags: u32) -> Result<()> {
        self.add_rule(op.get()?, Rule::Reference, given(kernel)?, flags)
    }

    pub fn add_gradient(&mut self, op: Text, rule: Option<abi::Rule>, data: Opaque, flags: u32) -> Result<()> {
        let rule = Rule::Gradient(gradient::rule(self.library.clone(), given(rule)?, data));
        self.host()?.set_rule(op.get()?, rule, if_taken(flags)?)
    }

    pub fn add_pass(&mut self, name: Text, doc: Text, run: Option<Callback>, data: Opaque) -> Result<()> {
        let pass = graph::pass(self.library.clone(), given(run)?, data);
        self.host()?.add_pass(PassDef::new(name.get()?, doc.optional()?.unwrap_or_default(), pass))
    }

    pub fn add_predicate(&mut self, name: Text, function: Option<abi::Predicate>, data: Opaque) -> Result<()> {
        let (library, function) = (self.library.clone(), given(function)?);
        // SAFETY: the closure keeps the library open.
        let ask = move |a, b| match unsafe { function(data, a, b) } {
            answer @ 0.. => Ok(answer > 0),
            status => Err(library.blame(error!(Callback: "it returned {status}"))),
        };
        self.host()?.add_predicate(name.get()?, Box::new(ask))
    }

    pub fn schedule(&mut self, position: i32, pass: Text) -> Result<()> {
        let position = match position {
            abi::BEGIN => Position::Begin,
            abi::END => Position::End,
            _ => bail!("{position} is neither PORCINI_BEGIN nor PORCINI_END"),
        };
        self.host()?.schedule(position, pass.get()?)
    }

    fn operator(&self, name: &str, op: &abi::Op) -> Result<Operator> {
        let (inputs, outputs) = (names(&op.inputs, "")?, names(&op.outputs, "y")?);
        ensure!(!outputs.iter().any(|name| name.ends_with(['?', '.'])), "it must have a fixed number of outputs");
        let mut operator = Operator::new(name, &inputs)
            .doc(op.doc.optional()?.unwrap_or_default())
            .outputs(&outputs)
            .const_inputs(names(&op.const_inputs, "")?)
            .kind(if op.flags & abi::STATEFUL == 0 { Kind::General } else { Kind::Stateful });
        // SAFETY: by the header, `attrs` has `attr_count` items.
        for attr in unsafe { slice(op.attrs, op.attr_count) }? {
            operator = operator.attr_with(attr.name.get()?, read_attr(attr)?);
        }
        if let Some(infer) = op.infer {
            operator = operator.infer(operator::inference(self.library.clone(), infer, op.kernel.data));
        }
        if op.kernel.compute.is_some() {
            let ports: Vec<_> = inputs.into_iter().map(Port::from).collect();
            operator = operator.kernel(operator::implementation(self.library.clone(), op.kernel, &ports)?);
        }
        Ok(operator)
    }

    fn add_rule(&mut self, op: &str, rule: fn(Implementation) -> Rule, code: &abi::Kernel, flags: u32) -> Result<()> {
        let (library, host) = (self.library.clone(), self.host()?);
        let code = operator::implementation(library, *code, &host.ops().get(op)?.signature.inputs).at(|| op)?;
        host.set_rule(op, rule(code), if_taken(flags)?)
    }

    fn host(&mut self) -> Result<&mut dyn Host> {
        let Scope::Loading(host) = &mut self.scope else { bail!("this can be called only while loading") };
        Ok(*host)
    }
}

fn names<'a>(list: &'a Text, default: &'a str) -> Result<Vec<&'a str>> {
    Ok(list.optional()?.unwrap_or(default).split(',').map(str::trim).filter(|name| !name.is_empty()).collect())
}

fn if_taken(flags: u32) -> Result<IfTaken> {
    ensure!(flags & !abi::REPLACE == 0, "the flags {flags:#x} do not apply");
    Ok(if flags == abi::REPLACE { IfTaken::Replace } else { IfTaken::Refuse })
}
