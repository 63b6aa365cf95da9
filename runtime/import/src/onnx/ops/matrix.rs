//! Matrix products.

use tenon_graph::layers::{
    ArgReduce, Comparison, FullyConnected, Gather, GatherElements, MatMul, UnaryFunction,
};
use tenon_graph::{DataType, TensorId};

use super::{Operator, op};
use crate::Result;
use crate::error::ensure;
use crate::onnx::call::Call;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};

pub(super) const OPERATORS: &[Operator] = &[
    op("Det", 11, 1..=1, determinant),
    op("Gemm", 7, 2..=3, gemm),
    op("GroupedMatMul", 29, 3..=4, grouped_mat_mul)
        .note("with at least as many selections as groups, every group is multiplied"),
    op("MatMul", 1, 2..=2, mat_mul),
];

fn mat_mul(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let [a, b] = c.inputs()?;
        multiply(c, a, b)
    })
}

/// NumPy's `matmul`.
pub(super) fn multiply(c: &mut Call, a: TensorId, b: TensorId) -> Result<TensorId> {
    as_matrices(c, a, b, |c, operands| Ok(c.add(MatMul::new(), &operands)?))
}

/// Gives `multiply` two stacks of matrices of one rank. A vector is a row on the left and a column
/// on the right, and leaves no axis in the result.
pub(super) fn as_matrices(
    c: &mut Call,
    a: TensorId,
    b: TensorId,
    multiply: impl FnOnce(&mut Call, [TensorId; 2]) -> Result<TensorId>,
) -> Result<TensorId> {
    let (left, right) = (c.rank(a), c.rank(b));
    ensure!(left > 0 && right > 0, "it cannot multiply a scalar");
    let b = if right == 1 { c.unsqueeze(b, &[1])? } else { b };
    let operands = c.equalize([a, b])?;
    let product = multiply(c, operands)?;
    let rank = c.rank(product);
    let added = [(left == 1).then_some(rank - 2), (right == 1).then_some(rank - 1)];
    c.squeeze(product, &Vec::from_iter(added.into_iter().flatten()))
}

#[derive(Clone, Copy)]
pub(super) struct Gemm {
    alpha: f32,
    beta: f32,
    transpose_a: bool,
    pub transpose_b: bool,
}

impl Gemm {
    pub fn read(node: &mut Node) -> Result<Self> {
        Ok(Self {
            alpha: node.float("alpha", 1.0)?,
            beta: node.float("beta", 1.0)?,
            transpose_a: node.flag("transA", false)?,
            transpose_b: node.flag("transB", false)?,
        })
    }

    /// The same product, with `alpha` applied to the addend too.
    pub fn scaling_addend(self) -> Self {
        Self { beta: self.alpha, ..self }
    }

    pub fn lower(
        self,
        c: &mut Call,
        [a, b]: [TensorId; 2],
        addend: Option<TensorId>,
    ) -> Result<TensorId> {
        let ([rows, columns], rank) = (c.dimensions(b)?, c.rank(a));
        ensure!(rank > 0, "it cannot multiply a scalar");
        let is_float = c.data_type(a).is_float();
        let is_whole = is_float || (self.alpha.fract(), self.beta.fract()) == (0.0, 0.0);
        ensure!(is_whole, "integers cannot be scaled by a fraction");
        let units = if self.transpose_b { rows } else { columns };
        let (has_weights, transpose_a) =
            (is_float && c.is_constant(b), self.transpose_a && rank > 1);
        let addend = addend.filter(|_| self.beta != 0.0);
        let bias = addend.filter(|&addend| {
            let is_row = matches!(*c.info(addend).shape(), [n] | [1, n] if n == units);
            has_weights && self.alpha == 1.0 && is_row
        });
        // A product that is then scaled or added to is computed in `Float32`, lest it overflow.
        let is_one_layer =
            self.alpha == 1.0 && addend.is_none_or(|_| bias.is_some() && self.beta == 1.0);
        let mut widen = |x| if is_one_layer { Ok(x) } else { c.widen_half(x) };
        let (x, b, addend) = (widen(a)?, widen(b)?, addend.map(widen).transpose()?);
        let mut addend = addend.map(|addend| c.scaled(addend, self.beta)).transpose()?;
        let product = if has_weights {
            let mut inputs = vec![
                if transpose_a { c.move_axis(x, rank - 2, rank - 1)? } else { x },
                c.permute(b, if self.transpose_b { [0, 1] } else { [1, 0] })?,
            ];
            if let Some(bias) = addend.take_if(|_| bias.is_some()) {
                inputs.push(c.view(bias, [units])?);
            }
            c.add(FullyConnected::new(), &inputs)?
        } else {
            let layer = MatMul::new().transpose_a(transpose_a).transpose_b(self.transpose_b);
            as_matrices(c, x, b, |c, operands| Ok(c.add(layer, &operands)?))?
        };
        let product = c.scaled(product, self.alpha)?;
        let y = c.offset(product, addend)?;
        c.cast_like(y, a)
    }
}

fn gemm(node: &mut Node) -> Result<Lowering> {
    let gemm = Gemm::read(node)?;
    layers(move |c| {
        let (operands, addend) = (c.inputs()?, c.optional(2)?);
        gemm.lower(c, operands, addend)
    })
}

/// Each row of the input times the matrices of the groups, or experts, that it selects.
fn grouped_mat_mul(node: &mut Node) -> Result<Lowering> {
    let layer = MatMul::new().transpose_b(node.flag("transB", false)?);
    layers(move |c| {
        let ([x, weights, selected], bias) = (c.inputs()?, c.optional(3)?);
        let ([tokens, depth], [groups, _, _]) = (c.dimensions(x)?, c.dimensions(weights)?);
        let [rows, selections] = c.dimensions(selected)?;
        ensure!(rows == tokens, "{tokens} rows do not go with the groups {}", c.info(selected));
        let widen = |c: &mut Call, x| if bias.is_some() { c.widen(x) } else { Ok(x) };
        let y = if tokens.saturating_mul(selections) < groups {
            // Few tokens, as in decoding, touch only their own groups' weights.
            let (x, matrices) =
                (c.view(x, [tokens, 1, 1, depth])?, c.gather(weights, selected, 0)?);
            let (x, matrices) = (widen(c, x)?, widen(c, matrices)?);
            let y = c.product(layer.clone(), x, matrices)?;
            c.squeeze(y, &[2])?
        } else {
            let (x, weights) = (widen(c, x)?, widen(c, weights)?);
            let all = c.product(layer.clone(), x, weights)?;
            let all = c.move_axis(all, 0, 1)?;
            c.add(Gather::new().axis(1).batch_axes(1), &[all, selected])?
        };
        let bias = bias.map(|bias| c.gather(bias, selected, 0)).transpose()?;
        let bias = bias.map(|bias| c.cast_like(bias, y)).transpose()?;
        let y = c.offset(y, bias)?;
        c.cast_like(y, x)
    })
}

/// Gaussian elimination with partial pivoting. Each step leaves a matrix one smaller.
fn determinant(_: &mut Node) -> Result<Lowering> {
    layers(|c| {
        let x = c.input(0)?;
        let (shape, size) = (c.shape(x), c.last_size(x)?);
        let stack = &shape[..c.axis(x, -2)?];
        ensure!(shape[stack.len()] == size, "{} holds no square matrices", c.info(x));
        let (count, wide) = (stack.iter().product(), c.widen(x)?);
        let mut rest = c.view(wide, [count, size, size])?;
        let mut product = c.full_like(wide, &[count, 1, 1], 1.0)?;
        for size in c.unroll(size)?.map(|done| size - done) {
            let (top, column) = (c.narrow(rest, 1, 0, 1)?, c.narrow(rest, 2, 0, 1)?);
            let magnitudes = c.unary(UnaryFunction::Abs, column)?;
            let best = c.add(ArgReduce::new().axis(1), &[magnitudes])?;
            let indices = c.broadcast_to(best, &[count, 1, size])?;
            let row = c.add(GatherElements::new().axis(1), &[rest, indices])?;
            let pivot = c.narrow(row, 2, 0, 1)?;
            let (stays, negated) = (c.test(best, Comparison::Equal, 0.0)?, c.times(pivot, -1.0)?);
            let factor = c.select(stays, pivot, negated)?;
            product = c.times(product, factor)?;

            let numbers = c.count_along(DataType::Int64, size, 1, 3)?;
            let is_best = c.test(numbers, Comparison::Equal, best)?;
            let swapped = c.select(is_best, top, rest)?;
            let is_regular = c.test(pivot, Comparison::NotEqual, 0.0)?;
            let (column, divisor) = (c.narrow(swapped, 2, 0, 1)?, c.keep(is_regular, pivot, 1.0)?);
            let ratios = c.over(column, divisor)?;
            let multiples = c.times(ratios, row)?;
            let cleared = c.minus(swapped, multiples)?;
            let lower = c.narrow(cleared, 1, 1, size - 1)?;
            rest = c.narrow(lower, 2, 1, size - 1)?;
        }
        let y = c.view(product, stack)?;
        c.cast_like(y, x)
    })
}
