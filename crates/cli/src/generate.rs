//! Plausible inputs for a model whose user gave none.

use std::collections::BTreeMap;
use std::str::FromStr;

use porcini::{Generator, Tensor, TensorInfo};

use crate::failure::{Failure, Result};
use crate::inputs::Inputs;
use crate::text::joined;

/// The argument of `--dim`.
#[derive(Clone)]
pub struct NamedSize {
    name: String,
    size: usize,
}

impl FromStr for NamedSize {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let parse = |(name, size): (&str, &str)| Some(Self { name: name.into(), size: size.parse().ok()? });
        text.rsplit_once('=').and_then(parse).ok_or("expected a name and a whole number, such as batch=8")
    }
}

/// Generates each declared input that `inputs` lacks, with sizes that agree with those it has.
pub fn fill_missing(inputs: &mut Inputs, declared: &[TensorInfo], requested: &[NamedSize]) -> Result<()> {
    let mut sizes = symbolic_sizes(inputs, declared);
    for NamedSize { name, size } in requested {
        match sizes.get_mut(name) {
            Some(slot) if slot.is_none_or(|earlier| earlier == *size) => *slot = Some(*size),
            Some(_) => return Err(Failure::WrongCall(format!("{name:?} cannot be {size}: it has another size"))),
            None => {
                let message = format!("no size is named {name:?}; the model takes {}", joined(declared));
                return Err(Failure::Refusal(message));
            }
        }
    }

    let mut generator =
        Generator::with_sizes(sizes.into_iter().filter_map(|(name, size)| Some((name, size?))).collect());
    for input in declared {
        if inputs.get(&input.name).is_some() {
            continue;
        }
        if input.shape.is_none() {
            return Err(Failure::Refusal(format!("the model gives {:?} no rank, so pass it with -i", input.name)));
        }
        inputs.add(input.name.clone(), generator.input(input)?)?;
    }
    Ok(())
}

/// Each symbolic size of the model's inputs, with its value if a given input settles it.
fn symbolic_sizes(given: &Inputs, declared: &[TensorInfo]) -> BTreeMap<String, Option<usize>> {
    let mut sizes = BTreeMap::<_, Option<usize>>::new();
    for input in declared {
        let shape = given.get(&input.name).map_or(&[][..], Tensor::shape);
        for (axis, dim) in input.shape.iter().flatten().enumerate().filter(|(_, dim)| dim.size().is_none()) {
            let size = sizes.entry(dim.label()).or_default();
            *size = size.or(shape.get(axis).copied());
        }
    }
    sizes
}
