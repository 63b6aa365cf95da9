//! Operators that make a tensor from a shape or a few numbers.

use tenon_graph::layers::Comparison;
use tenon_graph::{DataType, TensorId};

use super::elements::requantize;
use super::{Operands, Operator, Prepared, Site, builtin, one};
use crate::Result;
use crate::error::{bail, ensure};
use crate::lower::{broadcast_shapes, resolve_axis, to_size};
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    builtin(77, "SHAPE", 1, |_| one(shape)),
    builtin(85, "ONE_HOT", 4, one_hot),
    builtin(93, "ZEROS_LIKE", 1, |_| one(zeros_like)),
    builtin(94, "FILL", 2, |_| one(fill)),
    builtin(96, "RANGE", 3, |_| one(range)),
    builtin(110, "RANK", 1, |_| one(rank)),
    builtin(113, "MATRIX_DIAG", 1, |_| one(matrix_diagonal)),
    builtin(115, "MATRIX_SET_DIAG", 2, |_| one(set_diagonal)),
    builtin(145, "BROADCAST_ARGS", 2, |_| one(broadcast_arguments)),
];

/// 0, 1, 2 and so on along `axis` of `shape`, with size 1 along the other axes.
pub(super) fn counting(
    t: &mut Tracer,
    data_type: DataType,
    shape: &[usize],
    axis: usize,
) -> Result<TensorId> {
    t.count_along(data_type, shape[axis], axis, shape.len())
}

fn sizes(t: &mut Tracer, sizes: &[usize], operands: &Operands) -> Result<TensorId> {
    let values: Vec<_> = sizes.iter().map(|&size| size as i64).collect();
    t.integers(operands.output()?.data_type()?, &[values.len()], &values)
}

fn shape(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    sizes(t, &t.shape(operands.input(0)?), operands)
}

fn broadcast_arguments(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [a, b] = operands.inputs()?;
    let shape = broadcast_shapes(&t.read_sizes(a)?, &t.read_sizes(b)?)?;
    sizes(t, &shape, operands)
}

fn rank(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    t.scalar(DataType::Int32, t.rank(operands.input(0)?) as f64)
}

fn zeros_like(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let info = operands.output()?.info()?.with_shape(t.shape(operands.input(0)?));
    t.filled(&info, 0.0)
}

fn fill(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [shape, value] = operands.inputs()?;
    let (shape, value) = (t.read_sizes(shape)?, t.reshape(value, [])?);
    t.broadcast_to(value, &shape)
}

fn range(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [start, limit, step] = operands.inputs()?;
    let data_type = t.data_type(start);
    if data_type.is_float() {
        let [start, limit, step] =
            [t.read_f64(start)?, t.read_f64(limit)?, t.read_f64(step)?].map(|v| v as f32);
        let count = ((limit - start) / step).ceil();
        ensure!(count >= 0.0, "steps of {step} do not lead from {start} to {limit}");
        return t.table(data_type, &[count as usize], |i| {
            f64::from(start) + i as f64 * f64::from(step)
        });
    }
    let (start, limit, step) = (t.read_i64(start)?, t.read_i64(limit)?, t.read_i64(step)?);
    ensure!(
        step != 0 && (start == limit || (start < limit) == (step > 0)),
        "steps of {step} do not lead from {start} to {limit}"
    );
    t.range(data_type, [start, limit, step])
}

fn one_hot(site: &Site) -> Prepared {
    let axis = site.options().int("axis");
    one(move |t, operands| {
        let [indices, depth, on, off] = operands.inputs()?;
        let axis = resolve_axis(axis, t.rank(indices) + 1)?;
        let indices = t.unsqueeze(indices, &[axis])?;
        let mut shape = t.shape(indices);
        shape[axis] = to_size(t.read_i64(depth)?)?;
        let classes = counting(t, t.data_type(indices), &shape, axis)?;
        let is_hot = t.compare(Comparison::Equal, indices, classes)?;
        let output = operands.output()?.info()?;
        let (on, off) = (requantize(t, on, &output)?, requantize(t, off, &output)?);
        t.select(is_hot, on, off)
    })
}

fn matrix_diagonal(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let diagonal = operands.input(0)?;
    let size = t.shape(diagonal)[resolve_axis(-1, t.rank(diagonal))?];
    let zero = t.scalar_like(diagonal, 0.0)?;
    let zero = t.reshape(zero, [])?;
    on_diagonal(t, diagonal, zero, [size, size])
}

fn set_diagonal(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let [matrix, diagonal] = operands.inputs()?;
    let [.., rows, columns] = t.shape(matrix)[..] else { bail!("{} is no matrix", t.info(matrix)) };
    let diagonal = requantize(t, diagonal, &t.info(matrix).clone())?;
    on_diagonal(t, diagonal, matrix, [rows, columns])
}

/// `diagonal` where the row equals the column, and `rest` elsewhere.
fn on_diagonal(
    t: &mut Tracer,
    diagonal: TensorId,
    rest: TensorId,
    size: [usize; 2],
) -> Result<TensorId> {
    let (rows, columns) =
        (counting(t, DataType::Int32, &size, 0)?, counting(t, DataType::Int32, &size, 1)?);
    let is_diagonal = t.compare(Comparison::Equal, rows, columns)?;
    // The diagonal has the length of the shorter side, so broadcast it along the longer side.
    let last = resolve_axis(-1, t.rank(diagonal))?;
    let diagonal = t.unsqueeze(diagonal, &[last + usize::from(size[0] <= size[1])])?;
    t.select(is_diagonal, diagonal, rest)
}
