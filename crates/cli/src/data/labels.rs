//! Labels, and the classes that they name.

use std::collections::{BTreeSet, HashMap};

use porcini::{DType, Error, ErrorKind, Result, Tensor};

/// One row for each sample.
pub struct Labels {
    tensor: Tensor,
    /// What each number stands for, if the labels were names.
    classes: Option<Vec<String>>,
}

impl Labels {
    /// From numbers or names. `known` are the classes of the training data, if these are others.
    pub(super) fn from_array(array: &Tensor, known: Option<&[String]>) -> Result<Self> {
        if array.dtype() == DType::String {
            let labels = Self::from_names(&array.strings()?, known)?;
            return Ok(Self { tensor: labels.tensor.reshaped(array.shape())?, ..labels });
        }
        // A column of floats would be taken for probabilities, and a table of integers for class numbers.
        let tensor = match *array.shape() {
            [rows, 1] => array.reshaped(&[rows])?,
            [_, columns] if !array.dtype().is_float() && is_one_hot(array, columns)? => array.cast(DType::F32)?,
            _ => array.clone(),
        };
        Ok(Self { tensor, classes: None })
    }

    pub(super) fn from_names(names: &[impl AsRef<str>], known: Option<&[String]>) -> Result<Self> {
        let classes = known.map_or_else(|| sorted(names.iter().map(AsRef::as_ref).collect()), <[_]>::to_vec);
        let numbers: HashMap<&str, i64> = classes.iter().map(String::as_str).zip(0..).collect();
        let number = |name: &str| {
            let stranger = || Error::new(ErrorKind::Input, format!("the training data has no class {name:?}"));
            numbers.get(name).copied().ok_or_else(stranger)
        };
        let numbers = names.iter().map(|name| number(name.as_ref())).collect::<Result<Vec<_>>>()?;
        Ok(Self { tensor: Tensor::new(&[numbers.len()], &numbers)?, classes: Some(classes) })
    }

    pub fn tensor(&self) -> &Tensor {
        &self.tensor
    }

    pub fn classes(&self) -> Option<&[String]> {
        self.classes.as_deref()
    }

    /// How many classes there are, if the labels are read as classes or as their probabilities.
    pub fn class_count(&self) -> Result<usize> {
        Ok(match (&self.classes, self.tensor.shape()) {
            (Some(classes), _) => classes.len(),
            (_, &[_, columns]) if self.tensor.dtype().is_float() => columns,
            _ => (self.tensor.numbers::<f64>()?.into_iter().fold(0.0, f64::max) + 1.0) as usize,
        })
    }
}

fn is_one_hot(table: &Tensor, columns: usize) -> Result<bool> {
    let has_one = |row: &[f64]| row.iter().filter(|&&x| x != 0.0).eq([&1.0]);
    Ok(columns > 0 && table.numbers::<f64>()?.chunks(columns).all(has_one))
}

/// By code point, as torchvision has them, unless all are numbers: then 10 follows 9.
fn sorted(names: BTreeSet<&str>) -> Vec<String> {
    let mut names: Vec<_> = names.into_iter().map(str::to_owned).collect();
    if names.iter().all(|name| name.parse::<u64>().is_ok()) {
        names.sort_by_key(|name| name.parse::<u64>().ok());
    }
    names
}
