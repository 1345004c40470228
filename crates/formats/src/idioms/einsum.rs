//! Einsum, as transposes, reshapes and matrix products.

use porcini_tensor::MAX_RANK;

use super::prelude::*;

/// An axis's letter. The axes of an ellipsis take the numbers below [`ELLIPSIS_END`], so they sort before any letter.
type Label = u8;

const ELLIPSIS_END: Label = MAX_RANK as Label;

/// The sum of products that an equation such as `ij,jk->ik` describes.
pub fn einsum<'b>(equation: &str, inputs: &[Expr<'b>]) -> Result<Expr<'b>> {
    let equation = equation.replace(' ', "");
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let texts = Vec::from_iter(left.split(','));
    ensure!(texts.len() == inputs.len(), "{equation:?} has {} terms, for {} inputs", texts.len(), inputs.len());
    let terms = texts.into_iter().zip(inputs).map(|(text, &x)| Term::new(text, x)).collect::<Result<Vec<_>>>()?;
    let output = output_labels(right, &terms)?;

    let mut terms: Vec<Term> =
        terms.into_iter().map(|term| term.diagonal()?.squeezed(&output)).collect::<Result<_>>()?;
    let mut product = terms.remove(0);
    while !terms.is_empty() {
        let next = terms.remove(0);
        let needed: Vec<Label> = terms.iter().flat_map(|term| &term.labels).chain(&output).copied().collect();
        product = product.times(next, &needed);
    }
    Ok(product.keeping(&output).arranged(&output).cast(inputs[0].dtype()))
}

/// The labels of one term, whose ellipsis, if it has one, stands for `spread` axes.
fn labels(text: &str, spread: usize) -> Result<Vec<Label>> {
    let (before, after, spread) = text.split_once("...").map_or((text, "", 0), |(a, b)| (a, b, spread as Label));
    let is_valid = before.bytes().chain(after.bytes()).all(|letter| letter.is_ascii_alphabetic());
    ensure!(is_valid, "the term {text:?} may hold only letters and one ellipsis");
    Ok(before.bytes().chain(ELLIPSIS_END - spread..ELLIPSIS_END).chain(after.bytes()).collect())
}

fn output_labels(text: Option<&str>, terms: &[Term]) -> Result<Vec<Label>> {
    let uses = |label: Label| terms.iter().flat_map(|term| &term.labels).filter(|&&own| own == label).count();
    let Some(text) = text else {
        return Ok((0..=b'z').filter(|&label| uses(label) == 1 || (label < ELLIPSIS_END && uses(label) > 0)).collect());
    };
    let output = labels(text, (0..ELLIPSIS_END).filter(|&label| uses(label) > 0).count())?;
    let is_valid = output.iter().enumerate().all(|(i, label)| uses(*label) > 0 && !output[..i].contains(label));
    ensure!(is_valid, "the result {text:?} repeats a letter, or has one that no input has");
    Ok(output)
}

/// A value with a label for each axis.
struct Term<'b> {
    value: Expr<'b>,
    labels: Vec<Label>,
}

impl<'b> Term<'b> {
    fn new(text: &str, x: Expr<'b>) -> Result<Self> {
        let spread = if text.contains("...") { (x.rank()? + 3).saturating_sub(text.len()) } else { 0 };
        let labels = labels(text, spread)?;
        Ok(Self { value: with_rank(x, labels.len())?.widened(), labels })
    }

    /// The axes whose labels pass a test.
    fn axes(&self, test: impl Fn(&Label) -> bool) -> Vec<i64> {
        (0..).zip(&self.labels).filter(|(_, label)| test(label)).map(|(axis, _)| axis).collect()
    }

    /// Takes diagonals until no label repeats.
    fn diagonal(mut self) -> Result<Self> {
        while let Some(&label) = self.labels.iter().find(|&label| self.axes(|own| own == label).len() > 1) {
            let (pair, x, dims) = (self.axes(|&own| own == label), self.value, self.value.dims()?);
            let (first, second) = (pair[0] as usize, pair[1] as usize);
            let is_square = dims[first].equals(&dims[second]) != Some(false);
            ensure!(is_square, "the axes of {} that are called `{}` differ in size", x.ty(), char::from(label));
            let order = Vec::from_iter((0..dims.len()).filter(|&axis| axis != first && axis != second));
            let (moved, size) = (x.transpose(order.iter().copied().chain([first, second])), x.size(pair[0]));
            self.value = moved.reshape(&[moved.sizes(0, -2), size * size]).gather(-1, size.count_up() * (size + 1.0));
            self.labels = order.into_iter().map(|axis| self.labels[axis]).chain([label]).collect();
        }
        Ok(self)
    }

    /// Drops the summed axes of size one, which broadcast, as the inner axis of a matrix product would not.
    fn squeezed(self, output: &[Label]) -> Result<Self> {
        let sized = self.labels.iter().zip(self.value.dims()?);
        let kept = sized.filter(|(label, dim)| output.contains(label) || !dim.is(1));
        let labels: Vec<Label> = kept.map(|(&label, _)| label).collect();
        Ok(Self { value: self.value.squeeze(&self.axes(|label| !labels.contains(label))), labels })
    }

    /// Sums over every axis but these.
    fn keeping(mut self, kept: &[Label]) -> Self {
        let summed = self.axes(|label| !kept.contains(label));
        if !summed.is_empty() {
            self.value = self.value.sum(&summed).squeeze(&summed);
        }
        self.labels.retain(|label| kept.contains(label));
        self
    }

    /// The value with its axes in this order.
    fn arranged(&self, order: &[Label]) -> Expr<'b> {
        self.value.transpose(order.iter().filter_map(|label| self.labels.iter().position(|own| own == label)))
    }

    /// The product with another term, summed over every axis that is not needed later.
    fn times(self, other: Self, needed: &[Label]) -> Self {
        let a = self.keeping(&[needed, &other.labels].concat());
        let b = other.keeping(&[needed, &a.labels].concat());
        let (shared, rows): (Vec<Label>, Vec<Label>) = a.labels.iter().partition(|label| b.labels.contains(label));
        let (batch, inner): (Vec<Label>, Vec<Label>) = shared.iter().partition(|label| needed.contains(label));
        let columns: Vec<Label> = b.labels.iter().copied().filter(|label| !shared.contains(label)).collect();

        let left = a.arranged(&[&batch[..], &rows, &inner].concat());
        let right = b.arranged(&[&batch[..], &inner, &columns].concat());
        let [start, after_rows, after_inner] = [0, rows.len(), inner.len()].map(|len| (batch.len() + len) as i64);
        let matrices = |x: Expr<'b>, middle: i64| {
            x.reshape(&[x.sizes(0, start), x.sizes(start, middle).product(), x.sizes(middle, END).product()])
        };
        let product = matrices(left, after_rows).matmul(matrices(right, after_inner));
        let shape = [product.sizes(0, start), left.sizes(start, after_rows), right.sizes(after_inner, END)];
        Self { value: product.reshape(&shape), labels: [batch, rows, columns].concat() }
    }
}
