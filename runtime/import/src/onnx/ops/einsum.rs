//! Einstein summation, as one matrix product for each operand after the first.

use std::collections::BTreeMap;

use tenon_graph::TensorId;
use tenon_graph::layers::{MatMul, ReduceFunction};

use super::{MANY, Operator, op};
use crate::Result;
use crate::error::{bail, ensure};
use crate::lower::Stride;
use crate::onnx::call::Call;
use crate::onnx::node::{Node, missing};
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[op("Einsum", 12, 1..=MANY, einsum)];

/// A letter's code, or for an axis under the ellipsis a negative number that counts from its end.
type Label = isize;

const ELLIPSIS: char = '*';

struct Labelled {
    tensor: TensorId,
    labels: Vec<Label>,
}

fn einsum(node: &mut Node) -> Result<Lowering> {
    let written = node.text("equation")?.ok_or_else(|| missing("equation"))?;
    let equation = written.replace(' ', "").replace("...", &ELLIPSIS.to_string());
    let (inputs, output) =
        equation.split_once("->").map_or((&*equation, None), |(i, o)| (i, Some(o)));
    let (terms, output) =
        (Vec::from_iter(inputs.split(',').map(String::from)), output.map(String::from));
    let is_term =
        |term: &String| term.replacen(ELLIPSIS, "", 1).chars().all(|c| c.is_ascii_alphabetic());
    let is_valid = terms.len() == node.input_count() && terms.iter().chain(&output).all(is_term);
    ensure!(is_valid, "`{written}` is no equation for {} inputs", node.input_count());
    // A letter that stands once is summed over before the product, if it is not in the output.
    let is_summed_alone = |letter| output.is_some() && equation.matches(letter).count() == 1;
    let is_one_product = terms.len() <= 2 && !('A'..='Z').chain('a'..='z').any(is_summed_alone);
    layers(move |c| {
        if !is_one_product {
            c.compute_in_float32()?;
        }
        let mut operands = Vec::new();
        for (tensor, term) in c.all_inputs()?.into_iter().zip(&terms) {
            let labels = labels(term, (c.rank(tensor) + 1).saturating_sub(term.len()));
            ensure!(labels.len() == c.rank(tensor), "`{term}` does not fit {}", c.info(tensor));
            operands.push(Labelled { tensor, labels });
        }
        let wanted = output_labels(output.as_deref(), &operands);
        contract_all(c, operands, &wanted)
    })
}

fn labels(term: &str, under_ellipsis: usize) -> Vec<Label> {
    let expand = |letter| match letter {
        ELLIPSIS => -(under_ellipsis as Label)..0,
        letter => letter as Label..letter as Label + 1,
    };
    term.chars().flat_map(expand).collect()
}

/// The output's labels. Without `->`, they are the ellipsis and then the letters that occur once.
fn output_labels(term: Option<&str>, operands: &[Labelled]) -> Vec<Label> {
    let mut counts = BTreeMap::new();
    for &label in operands.iter().flat_map(|operand| &operand.labels) {
        *counts.entry(label).or_insert(0) += 1;
    }
    match term {
        Some(term) => labels(term, counts.range(..0).count()),
        None => {
            counts.into_iter().filter(|&(label, n)| label < 0 || n == 1).map(|(l, _)| l).collect()
        }
    }
}

fn contract_all(c: &mut Call, operands: Vec<Labelled>, wanted: &[Label]) -> Result<TensorId> {
    c.budget.check_rank("result", wanted.len())?;
    let mut last_uses = BTreeMap::new();
    for (index, operand) in operands.iter().enumerate() {
        last_uses.extend(operand.labels.iter().map(|&label| (label, index)));
    }
    let mut result: Option<Labelled> = None;
    for (index, operand) in operands.into_iter().enumerate() {
        let later = last_uses.iter().filter(|&(_, &last)| last > index).map(|(label, _)| label);
        let later = Vec::from_iter(wanted.iter().chain(later).copied());
        let earlier = result.as_ref().map_or(&[][..], |result| &result.labels);
        let operand = operand.diagonal(c)?.sum_but(c, &[&later, earlier].concat())?;
        result = Some(match result {
            Some(result) => contract(c, &result, &operand, &later)?,
            None => operand,
        });
    }
    let Some(result) = result else { bail!("it has no inputs") };
    result.ordered(c, wanted)
}

/// The product of two operands, summed over the shared labels that are not `needed`.
fn contract(c: &mut Call, a: &Labelled, b: &Labelled, needed: &[Label]) -> Result<Labelled> {
    let (shared, left): (Vec<_>, Vec<_>) = a.labels.iter().partition(|l| b.labels.contains(l));
    let right: Vec<_> = b.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
    let (batch, summed): (Vec<_>, Vec<_>) = shared.into_iter().partition(|l| needed.contains(l));
    let x = a.ordered(c, &[&batch[..], &left, &summed].concat())?;
    let y = b.ordered(c, &[&batch[..], &right, &summed].concat())?;
    let (mut x_shape, mut y_shape) = (c.shape(x), c.shape(y));
    // A summed axis of size 1 broadcasts too, which a matrix product does not do by itself.
    for (p, q) in x_shape.iter_mut().rev().zip(y_shape.iter_mut().rev()).take(summed.len()) {
        (*p, *q) = if *p == 1 {
            (*q, *q)
        } else if *q == 1 {
            (*p, *p)
        } else {
            (*p, *q)
        };
    }
    let mut matrices = |tensor, shape: &[usize], own: usize| {
        let (stack, rest) = shape.split_at(batch.len());
        let (rows, depth) = rest.split_at(own);
        let tensor = c.broadcast_to(tensor, shape)?;
        c.view(tensor, [stack, &[rows.iter().product(), depth.iter().product()]].concat())
    };
    let (x, y) = (matrices(x, &x_shape, left.len())?, matrices(y, &y_shape, right.len())?);
    let product = c.product(MatMul::new().transpose_b(true), x, y)?;
    let stack = &c.shape(product)[..batch.len()];
    let (rows, columns) =
        (&x_shape[batch.len()..][..left.len()], &y_shape[batch.len()..][..right.len()]);
    let tensor = c.view(product, [stack, rows, columns].concat())?;
    Ok(Labelled { tensor, labels: [batch, left, right].concat() })
}

impl Labelled {
    fn ordered(&self, c: &mut Call, order: &[Label]) -> Result<TensorId> {
        let axes = order.iter().map(|label| self.labels.iter().position(|own| own == label));
        let Some(axes) = axes.collect::<Option<Vec<_>>>() else {
            bail!("its output has a letter that no input has");
        };
        c.permute(self.tensor, axes)
    }

    /// Takes the diagonal wherever a label repeats.
    fn diagonal(mut self, c: &mut Call) -> Result<Self> {
        let repeat = |labels: &[Label]| {
            (1..labels.len())
                .find_map(|j| Some((labels[..j].iter().position(|&l| l == labels[j])?, j)))
        };
        while let Some((first, second)) = repeat(&self.labels) {
            let (size, last) = (c.size(self.tensor, first)?, self.labels.len() - 1);
            ensure!(c.size(self.tensor, second)? == size, "a repeated letter has two sizes");
            let moved = c.move_axis(self.tensor, second, last)?;
            let moved = c.move_axis(moved, first, last)?;
            let flat = c.flatten_from(moved, last - 1)?;
            let stride = Stride { start: 0, step: size as isize + 1, count: size };
            self.tensor = c.slice_axis(flat, last - 1, stride)?;
            let label = self.labels.remove(second);
            self.labels.remove(first);
            self.labels.push(label);
        }
        Ok(self)
    }

    fn sum_but(mut self, c: &mut Call, needed: &[Label]) -> Result<Self> {
        let axes = (0..self.labels.len()).filter(|&axis| !needed.contains(&self.labels[axis]));
        self.tensor = c.reduce(ReduceFunction::Sum, self.tensor, &Vec::from_iter(axes), false)?;
        self.labels.retain(|label| needed.contains(label));
        Ok(self)
    }
}
