//! What is known about a value before the graph runs.

use std::fmt;
use std::sync::Arc;

use porcini_tensor::{DType, Result, Shape, Tensor};

use crate::{Dim, Dims, Symbol};

/// The element type, the shape and, where it is known, the value of a tensor.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Type {
    /// The element type.
    pub dtype: DType,
    /// The size of each axis, or `None` if even the rank is unknown.
    pub dims: Option<Dims>,
    /// What is known of the elements.
    pub value: Known,
    /// What a container holds, if that is known: one type for all the items of a sequence or an optional, and for a
    /// map its lists of keys and of values. They have no symbols, since each item may have sizes of its own.
    pub items: Option<Arc<[Type]>>,
}

/// What is known of a tensor's elements.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Known {
    /// Nothing.
    Nothing,
    /// The elements of a small integer or boolean tensor, at least one of them symbolic.
    Sizes(Arc<[Dim]>),
    /// Every element.
    Constant(Arc<Tensor>),
}

impl Type {
    /// Inference follows the values of tensors up to this length, which is ample for shape arithmetic.
    pub const MAX_TRACKED_LEN: usize = 64;

    /// A type of known rank.
    pub fn new(dtype: DType, dims: impl IntoIterator<Item = Dim>) -> Self {
        Self { dims: Some(dims.into_iter().collect()), ..Self::unranked(dtype) }
    }

    /// A type of unknown rank.
    pub fn unranked(dtype: DType) -> Self {
        Self { dtype, dims: None, value: Known::Nothing, items: None }
    }

    /// A type whose sizes are all known.
    pub fn fixed(dtype: DType, shape: &[usize]) -> Self {
        Self::new(dtype, shape.iter().map(|&size| size.into()))
    }

    /// The type of a container of `len` items. See [`Type::items`].
    pub fn container<'a>(dtype: DType, len: Dim, items: impl IntoIterator<Item = &'a Self>) -> Self {
        let items: Arc<[Self]> = items.into_iter().map(Self::without_symbols).collect();
        Self { items: (!items.is_empty()).then_some(items), ..Self::new(dtype, [len]) }
    }

    /// The type of a map between single values.
    pub fn map(keys: DType, values: DType) -> Self {
        Self::container(DType::Map, Dim::Known(2), &[keys, values].map(|dtype| Self::new(dtype, [Dim::Unknown])))
    }

    /// The element type and shape of a tensor, and of any items that it has.
    pub fn of(tensor: &Tensor) -> Self {
        if !tensor.dtype().is_container() {
            return Self::fixed(tensor.dtype(), tensor.shape());
        }
        let items = tensor.items().into_iter().flatten().map(Self::of);
        let items: Vec<Self> = match tensor.dtype() {
            DType::Map => items.collect(),
            _ => items.reduce(|all, next| all.join(&next)).into_iter().collect(),
        };
        Self::container(tensor.dtype(), tensor.len().into(), &items)
    }

    /// The type of exactly this tensor.
    pub fn constant(tensor: Tensor) -> Self {
        let ty = Self::of(&tensor);
        Self { value: Known::Constant(Arc::new(tensor)), ..ty }
    }

    /// The type of a tensor in a run, with its elements if they are few enough for inference to follow.
    pub fn describing(tensor: &Tensor) -> Self {
        match tensor.len() {
            0..=Self::MAX_TRACKED_LEN => Self::constant(tensor.clone()),
            _ => Self::of(tensor),
        }
    }

    /// The same element type with other sizes.
    pub fn with_dims(&self, dims: impl IntoIterator<Item = Dim>) -> Self {
        Self { items: self.items.clone(), ..Self::new(self.dtype, dims) }
    }

    /// The same shape with another element type.
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { dims: self.dims.clone(), ..Self::unranked(dtype) }
    }

    /// The same element type and shape, with nothing known of the elements.
    pub fn without_value(&self) -> Self {
        Self { items: self.items.clone(), ..self.with_dtype(self.dtype) }
    }

    /// The same element type and rank, with only those sizes that are numbers.
    pub fn without_symbols(&self) -> Self {
        let fixed = |dim: &Dim| dim.known().map_or(Dim::Unknown, Dim::Known);
        Self { dims: self.dims.as_ref().map(|dims| dims.iter().map(fixed).collect()), ..self.without_value() }
    }

    /// The type of the items of a sequence or an optional, if it is known.
    pub fn item(&self) -> Option<&Self> {
        self.items.as_ref()?.first()
    }

    /// Whether a tensor has this element type, rank and fixed sizes, and its items likewise.
    pub fn admits(&self, tensor: &Tensor) -> bool {
        let fits = |(dim, &size): (&Dim, &usize)| dim.size().is_none_or(|fixed| fixed == size);
        let mut items =
            self.items.as_deref().unwrap_or_default().iter().cycle().zip(tensor.items().unwrap_or_default());
        self.dtype == tensor.dtype()
            && self
                .dims
                .as_ref()
                .is_none_or(|dims| dims.len() == tensor.rank() && dims.iter().zip(tensor.shape()).all(fits))
            && items.all(|(ty, item)| ty.admits(item))
    }

    /// This type, with these elements in row-major order. They are dropped if it is not a small integer tensor.
    pub fn with_elements(self, elements: Option<Vec<Dim>>) -> Result<Self> {
        let (Some(elements), Some(shape), Some(range)) = (elements, self.shape(), self.dtype.int_range()) else {
            return Ok(self.without_value());
        };
        if elements.len() > Self::MAX_TRACKED_LEN {
            return Ok(self.without_value());
        }
        if let Some(numbers) = elements.iter().map(|x| x.known().map(i128::from)).collect::<Option<Vec<_>>>() {
            return Ok(Self::constant(Tensor::from_numbers(self.dtype, &shape, &numbers)?));
        }
        // Symbolic arithmetic does not wrap, so it describes only the types that exporters compute sizes in.
        if !matches!(self.dtype, DType::I64 | DType::I32 | DType::Bool) {
            return Ok(self.without_value());
        }
        let fits = |x: &Dim| x.known().is_none_or(|x| range.contains(&x.into()));
        let elements = elements.into_iter().map(|x| if fits(&x) { x } else { Dim::Unknown });
        Ok(Self { value: Known::Sizes(elements.collect()), ..self })
    }

    /// The number of axes, if it is known.
    pub fn rank(&self) -> Option<usize> {
        self.dims.as_ref().map(Dims::len)
    }

    /// The shape, if every size is known.
    pub fn shape(&self) -> Option<Shape> {
        self.dims.as_ref()?.iter().map(Dim::size).collect()
    }

    /// The number of elements.
    pub fn count(&self) -> Dim {
        self.dims.as_ref().map_or(Dim::Unknown, Dim::product)
    }

    /// Whether the two are certain to have the same shape.
    pub fn same_shape(&self, other: &Self) -> bool {
        self.dims == other.dims && self.dims.as_ref().is_some_and(|dims| !dims.contains(&Dim::Unknown))
    }

    /// Whether one value could have both types.
    pub fn may_equal(&self, other: &Self) -> bool {
        let agree = |(a, b): (&Dim, &Dim)| a == b || a.equals(b) != Some(false);
        let dims = self.dims.as_ref().zip(other.dims.as_ref());
        self.dtype == other.dtype && dims.is_none_or(|(a, b)| a.len() == b.len() && a.iter().zip(b).all(agree))
    }

    /// The tensor, if every element is known.
    pub fn as_constant(&self) -> Option<&Tensor> {
        if let Known::Constant(tensor) = &self.value { Some(tensor) } else { None }
    }

    /// The elements of a small integer or boolean tensor, with [`Dim::Unknown`] for those that are not known.
    pub fn elements(&self) -> Option<Vec<Dim>> {
        self.dtype.int_range()?;
        let len = self.count().size().filter(|&len| len <= Self::MAX_TRACKED_LEN)?;
        Some(match &self.value {
            Known::Nothing => vec![Dim::Unknown; len],
            Known::Sizes(sizes) => sizes.to_vec(),
            Known::Constant(tensor) => {
                let numbers = tensor.numbers::<i128>().ok()?.into_iter();
                numbers.map(|x| i64::try_from(x).map_or(Dim::Unknown, Dim::Known)).collect()
            }
        })
    }

    /// This type, with each symbol replaced by what `binding` gives for it.
    pub fn substitute(&self, binding: &dyn Fn(&Symbol) -> Dim) -> Result<Self> {
        let dims = self.dims.as_ref().map(|dims| dims.iter().map(|dim| dim.substitute(binding)).collect());
        let ty = Self { dtype: self.dtype, dims, value: self.value.clone(), items: self.items.clone() };
        match &self.value {
            Known::Sizes(sizes) => ty.with_elements(Some(sizes.iter().map(|x| x.substitute(binding)).collect())),
            _ => Ok(ty),
        }
    }

    /// Calls `visit` for each mention of a symbol, in the shape or in the elements.
    pub fn for_each_symbol(&self, visit: &mut dyn FnMut(&Symbol)) {
        let sizes = if let Known::Sizes(sizes) = &self.value { &sizes[..] } else { &[] };
        self.dims.iter().flatten().chain(sizes).for_each(|dim| dim.for_each_symbol(visit));
    }

    /// The most exact shape that describes both, as where two branches meet.
    pub fn join(&self, other: &Self) -> Self {
        let join = |(a, b): (&Dim, &Dim)| if a == b { a.clone() } else { Dim::Unknown };
        let ranked_alike = self.dims.as_ref().zip(other.dims.as_ref()).filter(|(a, b)| a.len() == b.len());
        let items = match (&self.items, &other.items) {
            // An empty container has no item to be described.
            (own, others) if self.count().is(0) && !other.count().is(0) => others.clone().or_else(|| own.clone()),
            (Some(own), Some(others)) if !other.count().is(0) => {
                Some(own.iter().zip(others.iter()).map(|(a, b)| a.join(b)).collect())
            }
            (own, others) => own.clone().or_else(|| others.clone()),
        };
        let dims = ranked_alike.map(|(a, b)| a.iter().zip(b).map(join).collect());
        Self { dims, items, ..Self::unranked(self.dtype) }
    }
}

/// `f32[N,3]`, `f32[*]` if the rank is unknown, or `sequence<f32[?,3]>[N]`.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn listed(parts: &[impl ToString]) -> String {
            parts.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
        }
        let items = self.items.as_ref().map_or(String::new(), |items| format!("<{}>", listed(items)));
        write!(f, "{}{items}[{}]", self.dtype, self.dims.as_ref().map_or("*".to_owned(), |dims| listed(dims)))
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
