//! Arithmetic on cotangents. That of a container is a container of the cotangents of its items.

use porcini_ir::Type;
use porcini_tensor::{DType, Result, error};

use crate::builtin::{If, Item, Loop, Pack, SequenceInsert};
use crate::{Builder, Expr, Exprs, one};

type ItemWise<'a> = &'a dyn for<'r> Fn(&[Expr<'r>]) -> Expr<'r>;

impl<'b> Expr<'b> {
    /// Zeros of the same type and shape.
    pub fn zeros(self) -> Self {
        match self.dtype().is_container() {
            true => self.builder().or_fail(map_items(&[self], &|items| items[0].zeros())),
            false => self.like(0.0).expand(self.shape()),
        }
    }

    /// The sum of two cotangents of one value. The other may be absent.
    pub(crate) fn plus(self, other: Self) -> Self {
        match other.given() {
            None => self,
            Some(_) if self.dtype().is_container() => {
                self.builder().or_fail(map_items(&[other, self], &|items| items[1].plus(items[0])))
            }
            Some(_) => other + self,
        }
    }

    /// A container's item.
    pub(crate) fn item(self, position: Self) -> Self {
        self.apply_with(Item {}, &[position])
    }

    /// A sequence with one more item at its end.
    pub(crate) fn appended(self, item: Self) -> Self {
        self.apply_with(SequenceInsert {}, &[item])
    }

    /// Builds a [`Loop`] that only counts, to this number. `step` takes the iteration's number, the carried values
    /// and the captures, and gives the next carried values and those to be stacked.
    pub(crate) fn times(
        self,
        carried: &[Self],
        captures: &[Self],
        step: impl for<'r> FnOnce(Expr<'r>, &[Expr<'r>], &[Expr<'r>]) -> Result<Exprs<'r>>,
    ) -> Result<Exprs<'b>> {
        let (b, header) = (self.builder(), [DType::I64, DType::Bool].map(|dtype| Type::fixed(dtype, &[])));
        let types = header.into_iter().chain(carried.iter().map(|x| x.ty().without_value()));
        let body = b.region(types.chain(captures.iter().map(|x| x.ty())).map(Some), |inputs| {
            let (own, captures) = inputs[2..].split_at(carried.len());
            Ok(std::iter::once(inputs[1]).chain(step(inputs[0], own, captures)?).collect())
        })?;
        let operands = [&[self.only(), Self::absent(b)], carried, captures].concat();
        Ok(b.apply_all(Loop { carried: carried.len() }, &operands, vec![body]))
    }
}

/// A sequence or an optional with no items.
pub(super) fn empty<'b>(b: &'b Builder<'b>, container: DType, item: &Type) -> Expr<'b> {
    b.apply(Pack { container, item: Some(item.without_symbols().to_string()) }, &[])
}

/// A container like the first, of what `each` makes of their items at each position.
fn map_items<'b>(containers: &[Expr<'b>], each: ItemWise) -> Result<Expr<'b>> {
    let (b, ty, count) = (containers[0].builder(), containers[0].ty(), containers[0].shape());
    let item =
        ty.item().filter(|_| ty.dtype != DType::Map).ok_or_else(|| error!(Unsupported: "{ty} has no gradient"))?;
    let results = if ty.dtype == DType::Sequence {
        count.times(&[empty(b, ty.dtype, item)], containers, |position, so_far, containers| {
            one(so_far[0].appended(each(&Exprs::from_iter(containers.iter().map(|all| all.item(position))))))
        })?
    } else {
        let types = || containers.iter().map(|x| Some(x.ty()));
        let full = b.region(types(), |containers| {
            let first = containers[0].builder().scalar(DType::I64, 0.0);
            let mapped = each(&Exprs::from_iter(containers.iter().map(|all| all.item(first))));
            one(mapped.apply(Pack { container: ty.dtype, item: None }))
        })?;
        let vacant = b.region(types(), |containers| one(containers[0]))?;
        b.apply_all(If {}, &[&[count.only().cast(DType::Bool)], containers].concat(), vec![full, vacant])
    };
    Ok(results.first().copied().unwrap_or(Expr::absent(b)))
}
