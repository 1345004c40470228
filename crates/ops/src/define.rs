//! How an operator is defined.

use std::fmt;
use std::sync::Arc;

use porcini_ir::{Attr, Attrs, Name, Node};
use porcini_tensor::{Result, ensure};

use crate::user::Rules;
use crate::{Builder, Eval, Expr, Exprs, Infer, OpType, Rule, Tensors, Types};

/// An operator that says for itself what its results are.
pub trait Primitive: Send + Sync {
    /// Checks the operands and describes the results. A check that symbolic sizes leave open is skipped: inference
    /// runs again once the sizes are known.
    fn infer(&self, cx: &mut Infer) -> Result<Types>;

    /// The reference implementation, which is also the constant folder, the fallback kernel and the tests' oracle.
    /// [`Primitive::infer`] has accepted the operands.
    fn eval(&self, cx: &Eval) -> Result<Tensors>;
}

/// An operator that is a formula of others, which gives it inference and a reference implementation.
pub trait Composite: Send + Sync {
    /// Builds the formula. `args` has one entry for each operand, and an operand that was left out is [`Expr::absent`].
    fn expand<'b>(&self, b: &'b Builder, args: &[Expr<'b>]) -> Result<Exprs<'b>>;
}

/// An operator with its attributes read.
pub enum Semantics {
    /// See [`Primitive`].
    Primitive(Box<dyn Primitive>),
    /// See [`Composite`].
    Composite(Box<dyn Composite>),
}

/// A property that passes and the runtime ask about instead of the operator's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    /// Nothing special.
    #[default]
    General,
    /// Each element of the one result depends only on the operands' elements at that place, after broadcasting.
    Elementwise,
    /// The one result has the first operand's elements, in the same order.
    Reshape,
    /// Running it has an effect, or gives a different answer each time.
    Stateful,
}

/// One named input or output.
#[derive(Clone, Debug)]
pub struct Port {
    /// Its name.
    pub name: Name,
    /// Whether it may be left out.
    pub is_optional: bool,
    /// Whether it stands for any number of values. Only the last port may.
    pub is_variadic: bool,
    /// Whether it becomes an attribute of the same name when it is constant.
    pub is_const_input: bool,
}

impl Port {
    /// A single, required value.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), is_optional: false, is_variadic: false, is_const_input: false }
    }

    /// Sets [`Port::is_optional`].
    #[must_use]
    pub fn optional(self) -> Self {
        Self { is_optional: true, ..self }
    }

    /// Sets [`Port::is_variadic`].
    #[must_use]
    pub fn variadic(self) -> Self {
        Self { is_variadic: true, ..self }
    }

    /// Sets [`Port::is_const_input`].
    #[must_use]
    pub fn const_input(self) -> Self {
        Self { is_const_input: true, ..self }
    }
}

/// `x`, `x?` if it may be left out, or `x...` for any number of values.
impl From<&str> for Port {
    fn from(text: &str) -> Self {
        match (text.strip_suffix("..."), text.strip_suffix('?')) {
            (Some(name), _) => Self::new(name).variadic().optional(),
            (_, Some(name)) => Self::new(name).optional(),
            _ => Self::new(text),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suffix = [("...", self.is_variadic), ("?", self.is_optional)].into_iter().find(|(_, applies)| *applies);
        write!(f, "{}{}", self.name, suffix.map_or("", |(text, _)| text))
    }
}

/// Everything about an operator but what it computes.
#[derive(Clone, Debug, Default)]
pub struct Signature {
    /// The name that nodes use.
    pub name: Name,
    /// What it computes, in words.
    pub doc: String,
    /// Its operands.
    pub inputs: Vec<Port>,
    /// Its results.
    pub outputs: Vec<Port>,
    /// Its attributes, each with its default if it has one.
    pub attrs: Vec<(Name, Option<Attr>)>,
    /// Whether its nodes may have other attributes too.
    pub takes_any_attrs: bool,
    /// See [`Kind`].
    pub kind: Kind,
}

impl Signature {
    /// What [`op!`](crate::op) declares. Its inputs, outputs and attributes come as lists in text, where each port is
    /// followed by its flags, since code that builds every signature would be a large part of a small library.
    #[doc(hidden)]
    #[inline(never)]
    pub fn declared(
        [name, doc]: [&str; 2],
        lists: [&str; 3],
        defaults: &[fn() -> Option<Attr>],
        kind: Option<Kind>,
    ) -> Self {
        let port = |words: &str| {
            let (name, flags) = words.split_once(' ').unwrap_or((words, ""));
            let [is_optional, is_variadic, is_const_input] =
                ["optional", "variadic", "const_input"].map(|flag| flags.contains(flag));
            Port { name: name.into(), is_optional, is_variadic, is_const_input }
        };
        let [inputs, outputs, attrs] = lists.map(|list| list.split_terminator(','));
        Self {
            name: name.into(),
            doc: doc.trim().to_owned(),
            inputs: inputs.map(port).collect(),
            outputs: outputs.map(port).collect(),
            attrs: attrs.zip(defaults).map(|(name, default)| (name.into(), default())).collect(),
            takes_any_attrs: false,
            kind: kind.unwrap_or_default(),
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let name = &self.name;
        ensure!(!name.is_empty(), "an operator needs a name");
        for (i, port) in self.inputs.iter().enumerate() {
            ensure!(!port.is_variadic || i + 1 == self.inputs.len(), "{name}: only the last input may be variadic");
            ensure!(
                self.inputs[..i].iter().all(|other| other.name != port.name),
                "{name}: two inputs are named `{}`",
                port.name
            );
            let clashes = port.is_const_input && (port.is_variadic || self.attrs.iter().any(|a| a.0 == port.name));
            ensure!(!clashes, "{name}: the input `{}` cannot become an attribute of that name", port.name);
        }
        Ok(())
    }

    /// Sets each attribute that is missing and has a default, so that passes and kernels can read any by name.
    pub(crate) fn fill_defaults(&self, attrs: &mut Attrs) {
        for (name, default) in &self.attrs {
            if let (Some(default), None) = (default, attrs.get(name)) {
                attrs.set(name.clone(), default.clone());
            }
        }
    }
}

/// An operator whose attributes are the fields of a Rust struct. [`op!`](crate::op) implements this.
pub trait Op: Sized + 'static {
    /// The name that nodes use.
    const NAME: &'static str;

    /// Its ports and attributes.
    fn signature() -> Signature;

    /// Reads the fields, taking defaults for those that are not set.
    fn from_attrs(attrs: &Attrs) -> Result<Self>;

    /// Writes the fields.
    fn to_attrs(&self) -> Attrs;

    /// The node's attributes, if the node applies this operator.
    fn of(node: &Node) -> Option<Self> {
        (*node.op == *Self::NAME).then(|| Self::from_attrs(&node.attrs).ok()).flatten()
    }
}

type Instantiate = dyn Fn(&Attrs) -> Result<Semantics> + Send + Sync;

/// An entry of the registry.
#[derive(Clone)]
pub struct OpDef {
    /// Its name, ports and attributes.
    pub signature: Signature,
    /// Whether it is a formula of other operators.
    pub is_composite: bool,
    pub(crate) ty: OpType,
    pub(crate) origin: Origin,
    pub(crate) rules: Rules,
    pub(crate) instantiate: Arc<Instantiate>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Origin {
    Builtin,
    User,
    /// Only its rules can compute it.
    UserWithoutReference,
}

impl OpDef {
    /// The entry for a primitive operator.
    pub fn primitive<T: Op + Primitive>() -> Self {
        Self::new::<T>(false, |attrs| Ok(Semantics::Primitive(Box::new(T::from_attrs(attrs)?))))
    }

    /// The entry for a composite operator.
    pub fn composite<T: Op + Composite>() -> Self {
        Self::new::<T>(true, |attrs| Ok(Semantics::Composite(Box::new(T::from_attrs(attrs)?))))
    }

    pub(crate) fn new<T: Op>(is_composite: bool, instantiate: fn(&Attrs) -> Result<Semantics>) -> Self {
        Self::of_type(OpType::of::<T>(), T::signature, is_composite, instantiate)
    }

    #[inline(never)]
    fn of_type(
        ty: OpType,
        signature: fn() -> Signature,
        is_composite: bool,
        instantiate: fn(&Attrs) -> Result<Semantics>,
    ) -> Self {
        let (rules, instantiate) = (Rules::default(), Arc::new(instantiate));
        Self { signature: signature(), is_composite, ty, origin: Origin::User, rules, instantiate }
    }

    /// Whether it is one of Porcini's own.
    pub fn is_builtin(&self) -> bool {
        self.origin == Origin::Builtin
    }

    /// Whether it came with a rule of this kind.
    pub(crate) fn has_own(&self, rule: &Rule) -> bool {
        self.rules.has_like(rule)
            || match rule {
                Rule::Reference(_) => self.origin != Origin::UserWithoutReference,
                Rule::Kernel(_) => self.is_builtin(),
                Rule::Gradient(_) => self.is_builtin() && self.is_composite,
            }
    }
}

/// Declares an operator: a struct of its attributes that implements [`Op`].
///
/// A port may be marked with any of [`Port`]'s flags, and a [`Kind`] may follow the results.
///
/// ```
/// porcini_ops::op! {
///     /// Multiplies by `gain`, then adds `offset`.
///     Scale(x, gain: optional const_input) -> (y): Elementwise {
///         /// What is added.
///         offset: f64 = 0.0,
///     }
/// }
/// ```
#[macro_export]
macro_rules! op {
    ($(
        $(#[doc = $doc:literal])+
        $name:ident($($input:ident $(: $($in_flag:ident)+)?),*) -> ($($output:ident $(: $($out_flag:ident)+)?),*)
        $(: $kind:ident)?
        { $($(#[doc = $attr_doc:literal])+ $attr:ident: $ty:ty $(= $default:expr)?,)* }
    )+) => {$(
        $(#[doc = $doc])+
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name {
            $($(#[doc = $attr_doc])+ pub $attr: $ty,)*
        }

        #[allow(unused, clippy::needless_update, reason = "an operator need not have attributes or a kind")]
        impl $crate::Op for $name {
            const NAME: &'static str = stringify!($name);

            fn signature() -> $crate::Signature {
                use $crate::macro_support::AttrValue;
                // A flag that `Port` lacks does not compile.
                $($($(let _ = $crate::Port::$in_flag;)+)?)*
                $($($(let _ = $crate::Port::$out_flag;)+)?)*
                $crate::Signature::declared(
                    [Self::NAME, concat!($($doc),+)],
                    [
                        concat!($(stringify!($input), $($(" ", stringify!($in_flag),)+)? ",",)*),
                        concat!($(stringify!($output), $($(" ", stringify!($out_flag),)+)? ",",)*),
                        concat!($(stringify!($attr), ",",)*),
                    ],
                    &[$(|| None$(.or(<$ty>::to_attr(&$default)))?),*],
                    None$(.or(Some($crate::Kind::$kind)))?,
                )
            }

            fn from_attrs(attrs: &$crate::macro_support::Attrs) -> $crate::macro_support::Result<Self> {
                Ok(Self {$(
                    $attr: match attrs.get(stringify!($attr)) {
                        $(None => $default,)?
                        _ => attrs.read(stringify!($attr))?,
                    },
                )*})
            }

            fn to_attrs(&self) -> $crate::macro_support::Attrs {
                $crate::macro_support::Attrs::default()$(.with(stringify!($attr), &self.$attr))*
            }
        }
    )+};
}

/// Declares an enum that an attribute holds as one of a few strings.
#[macro_export]
macro_rules! choice {
    ($(#[doc = $doc:literal])+ $name:ident { $($(#[doc = $variant_doc:literal])+ $variant:ident = $text:literal,)+ }) => {
        $(#[doc = $doc])+
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[doc = $variant_doc])+ $variant,)+
        }

        impl $crate::macro_support::AttrValue for $name {
            const EXPECTED: &'static str = concat!("one of" $(, " \"", $text, "\"")+);

            fn to_attr(&self) -> Option<$crate::macro_support::Attr> {
                Some($crate::macro_support::Attr::Text(match self { $(Self::$variant => $text,)+ }.to_owned()))
            }

            fn from_attr(attr: &$crate::macro_support::Attr) -> Option<Self> {
                match attr {
                    $($crate::macro_support::Attr::Text(text) if text == $text => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}
