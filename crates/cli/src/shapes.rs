//! The argument of `--shape`.

use std::str::FromStr;

use porcini::Name;

/// Shapes by input name: `x=1,3,224,224`, `x=1x3x224x224`, or several as in `a:1,3;b:1,4`.
#[derive(Clone)]
pub struct Shapes(pub Vec<(Name, Vec<usize>)>);

impl FromStr for Shapes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split(';').map(str::trim).filter(|part| !part.is_empty());
        let fault = |part| format!("expected a name and whole numbers, such as image=1,3,224,224, not {part:?}");
        parts.map(|part| named_shape(part).ok_or_else(|| fault(part))).collect::<Result<_, _>>().map(Self)
    }
}

fn named_shape(text: &str) -> Option<(Name, Vec<usize>)> {
    // A name may hold either sign, as TensorFlow's `input:0` does.
    let (name, sizes) = text.rsplit_once(['=', ':'])?;
    let sizes = sizes.trim().trim_start_matches(['[', '(']).trim_end_matches([']', ')']);
    let sizes = sizes.split_terminator([',', 'x', 'X', '×']).map(|size| size.trim().parse().ok());
    Some((name.trim().into(), sizes.collect::<Option<_>>()?))
}
