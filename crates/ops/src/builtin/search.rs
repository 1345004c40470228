//! Operators that find elements by their values. They give indices, with which a gather fetches the values.

use std::cmp::Ordering;

use porcini_tensor::{TensorWriter, strides_of};

use super::prelude::*;
use super::reduce::{is_nan, lines};

family!(primitive: [NonZero, ArgTopK, ArgUnique]);

op! {
    /// The indices of the elements that are not zero, in row-major order, with a row for each axis.
    NonZero(x) -> (indices) {}

    /// The indices of the `k` largest, or else smallest, elements along an axis, best first. NaN is the largest.
    ArgTopK(x, k: const_input) -> (indices) {
        /// The axis, which may count from the end.
        axis: i64 = -1,
        /// Whether to find the smallest instead. A tie goes to the first index either way.
        smallest: bool = false,
    }

    /// Where each distinct entry along axis 0 first occurs, which of them each entry is, and how often each occurs.
    ArgUnique(x) -> (first, inverse, counts) {
        /// Whether they are listed in ascending order, and not in the order in which they occur.
        sorted: bool = true,
    }
}

/// A total order, in which NaN is last.
fn compare<N: Number>(a: &N, b: &N) -> Ordering {
    a.partial_cmp(b).unwrap_or_else(|| is_nan(*a).cmp(&is_nan(*b)))
}

fn index_list(indices: impl IntoIterator<Item = usize>) -> Result<Tensor> {
    let indices: Vec<i64> = indices.into_iter().map(|index| index as i64).collect();
    Tensor::new(&[indices.len()], &indices)
}

impl Primitive for NonZero {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, DType::is_plain, "numbers")?;
        one(Type::new(DType::I64, [cx.input(0).rank().map_or(Dim::Unknown, Dim::from), Dim::Unknown]))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let (x, flags) = (cx.input(0), cx.input(0).cast(DType::Bool)?);
        let found: Vec<usize> = (0..).zip(flags.bytes()).filter(|(_, flag)| **flag != 0).map(|(at, _)| at).collect();
        let mut writer = TensorWriter::new(DType::I64, &[x.rank(), found.len()])?;
        for (size, stride) in x.shape().iter().zip(strides_of(x.shape())) {
            writer.push(&index_list(found.iter().map(|at| at / stride as usize % size))?, 0, found.len());
        }
        one(writer.finish())
    }
}

impl ArgTopK {
    fn find<N: Number>(&self, cx: &Eval) -> Result<Tensors> {
        let (x, shape) = (cx.input(0), cx.shape()?);
        let axis = axis_index(self.axis, x.rank())?;
        let (elements, mut indices) = (x.numbers::<N>()?, i128::zeros(shape.iter().product())?);
        let best_first = |(a, i): &(N, i128), (b, j): &(N, i128)| {
            if self.smallest { compare(a, b) } else { compare(b, a) }.then(i.cmp(j))
        };
        for (line, places) in lines(x.shape(), axis).zip(lines(&shape, axis)) {
            let mut ranked: Vec<(N, i128)> = line.into_iter().map(|at| elements[at]).zip(0..).collect();
            if places.len() < ranked.len() {
                ranked.select_nth_unstable_by(places.len(), best_first);
            }
            ranked[..places.len()].sort_unstable_by(best_first);
            places.into_iter().zip(ranked).for_each(|(at, (_, index))| indices[at] = index);
        }
        cx.result(&indices)
    }
}

impl Primitive for ArgTopK {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, DType::is_number, "numbers")?;
        let k = cx.size(1)?;
        let Some(mut dims) = cx.input(0).dims.clone() else { return one(Type::unranked(DType::I64)) };
        let axis = axis_index(self.axis, dims.len())?;
        ensure!(k.is_at_most(&dims[axis]) != Some(false), "cannot take {k} of the {} along axis {axis}", dims[axis]);
        dims[axis] = k;
        one(Type::new(DType::I64, dims))
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        with_number!(cx.input(0), self.find(cx))
    }
}

impl ArgUnique {
    fn find<N: Number>(&self, x: &Tensor) -> Result<Tensors> {
        self.group(x, &x.numbers::<N>()?, compare)
    }

    fn group<T>(&self, x: &Tensor, elements: &[T], compare: impl Fn(&T, &T) -> Ordering) -> Result<Tensors> {
        let (_, count, len) = around_axis(x.shape(), 0);
        if len == 0 && count > 0 {
            // Empty entries are all equal, and there may be far more of them than the input has bytes.
            return [index_list([0]), Tensor::zeros(DType::I64, &[count]), index_list([count])].into_iter().collect();
        }
        let by_entry = |a: &usize, b: &usize| {
            let mut orders = (0..len).map(|i| compare(&elements[a * len + i], &elements[b * len + i]));
            orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
        };
        let (mut order, mut inverse) = (Vec::from_iter(0..count), vec![0; count]);
        order.sort_by(by_entry);
        let mut groups: Vec<&[usize]> = order.chunk_by(|a, b| by_entry(a, b).is_eq()).collect();
        if !self.sorted {
            groups.sort_unstable_by_key(|members| members[0]);
        }
        for (group, members) in groups.iter().enumerate() {
            members.iter().for_each(|&member| inverse[member] = group);
        }
        let (first, counts) = (groups.iter().map(|members| members[0]), groups.iter().map(|members| members.len()));
        [index_list(first), index_list(inverse), index_list(counts)].into_iter().collect()
    }
}

impl Primitive for ArgUnique {
    fn infer(&self, cx: &mut Infer) -> Result<Types> {
        cx.require(0, |dtype| !dtype.is_container(), "numbers or strings")?;
        let count = match cx.input(0).dims.as_deref() {
            Some([]) => bail!("a scalar has no entries"),
            dims => dims.map_or(Dim::Unknown, |dims| dims[0].clone()),
        };
        Ok([Dim::Unknown, count, Dim::Unknown].into_iter().map(|len| Type::new(DType::I64, [len])).collect())
    }

    fn eval(&self, cx: &Eval) -> Result<Tensors> {
        let x = cx.input(0);
        if x.dtype() == DType::String { self.group(x, &x.strings()?, Ord::cmp) } else { with_number!(x, self.find(x)) }
    }
}
