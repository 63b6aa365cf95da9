//! Operators that pick elements by index, or find indices.

use tenon_graph::layers::{BinaryFunction, Gather, GatherNd, NonZero};
use tenon_graph::{DataType, Granularity, Tensor, TensorId, TensorInfo};

use super::elements::to_float;
use super::matrix::{signed, whole_bytes};
use super::{Operands, Operator, Prepared, Site, builtin, many, one};
use crate::Result;
use crate::budget::Budget;
use crate::error::ensure;
use crate::lower::{Stride, resolve_axis, to_size};
use crate::tflite::description::Declared;
use crate::tracer::Tracer;

pub(super) const OPERATORS: &[Operator] = &[
    builtin(7, "EMBEDDING_LOOKUP", 2, embedding_lookup),
    builtin(36, "GATHER", 2, gather),
    builtin(103, "UNIQUE", 1, |_| many(unique)),
    builtin(107, "GATHER_ND", 2, |_| one(gather_nd)),
    builtin(109, "WHERE", 1, |_| one(where_set)),
];

/// Indices in a type that layers take.
pub(super) fn as_indices(t: &mut Tracer, indices: TensorId) -> Result<TensorId> {
    let data_type = t.data_type(indices);
    ensure!(data_type.is_integer(), "{} cannot hold indices", t.info(indices));
    t.cast(indices, if data_type.bits() > 32 { DataType::Int64 } else { DataType::Int32 })
}

/// `Gather`, which dequantizes what it has picked if the output is a float.
fn pick(
    t: &mut Tracer,
    layer: Gather,
    [data, indices]: [TensorId; 2],
    output: &Declared,
) -> Result<TensorId> {
    let (mut data, indices) = (whole_bytes(t, data)?, as_indices(t, indices)?);
    let wanted = output.data_type()?;
    if wanted.is_float() && t.info(data).uniform_quantization().is_none() {
        data = to_float(
            t,
            data,
            if t.data_type(data).is_float() { t.data_type(data) } else { wanted },
        )?;
    }
    let picked = t.add(layer, &[data, indices])?;
    if wanted.is_float() { to_float(t, picked, wanted) } else { Ok(picked) }
}

fn gather(site: &Site) -> Prepared {
    let (axis, batch_dims) = (site.options().int("axis"), site.options().int("batch_dims"));
    one(move |t, operands| {
        let [data, indices] = operands.inputs()?;
        let batch_axes =
            to_size(if batch_dims < 0 { batch_dims + t.rank(indices) as i64 } else { batch_dims })?;
        let layer = Gather::new().axis(resolve_axis(axis, t.rank(data))?).batch_axes(batch_axes);
        pick(t, layer, [data, indices], operands.output()?)
    })
}

fn embedding_lookup(site: &Site) -> Prepared {
    let (table, data_type) = (site.input(1)?, site.output()?.data_type()?);
    let table_type = table.data_type()?;
    ensure!(
        !data_type.is_float() || table_type.is_float() || table.is_quantized(),
        "its {table_type} table has no scale"
    );
    let Some(scales) = row_scales(table, site.budget)?.filter(|_| data_type == DataType::Float32)
    else {
        return one(move |t, operands| {
            let [indices, mut table] = operands.inputs()?;
            if data_type.is_float() {
                table = signed(t, table)?;
            }
            pick(t, Gather::new(), [table, indices], operands.output()?)
        });
    };
    // A table can be most of a model, so only the rows that are picked become floats.
    let scales = Declared::constant("scales", scales);
    one(move |t, operands| {
        let (indices, table) = (as_indices(t, operands.input(0)?)?, signed(t, operands.input(1)?)?);
        let (stored, scales) = (without_scales(t, table)?, scales.add_to(t)?);
        let rows = t.add(Gather::new(), &[stored, indices])?;
        let scales = t.add(Gather::new(), &[scales, indices])?;
        let (shape, mut blocks) = (t.shape(rows), t.shape(scales));
        blocks.pop();
        blocks.push(
            t.info(rows).element_count().checked_div(t.info(scales).element_count()).unwrap_or(0),
        );
        let rows = t.cast(rows, data_type)?;
        let rows = t.reshape(rows, blocks)?;
        let rows = t.binary(BinaryFunction::Mul, rows, scales)?;
        Ok(t.reshape(rows, shape)?)
    })
}

/// `[rows, blocks in a row, 1]`, if each row of `table` has scales of its own and no zero point.
fn row_scales(table: &Declared, budget: &Budget) -> Result<Option<Tensor>> {
    let (Some(quantization), &[rows, ref inner @ ..]) = (&table.quantization, &table.shape[..])
    else {
        return Ok(None);
    };
    let blocks = match (quantization.granularity(), inner) {
        (Granularity::Axis(0), _) => 1,
        (Granularity::Block { axis: 1, size }, &[width]) if width.is_multiple_of(size) => {
            width / size
        }
        _ => return Ok(None),
    };
    budget.keep(size_of_val(quantization.scales()))?;
    if !table.is_quantized() || quantization.zero_points().iter().any(|&zero| zero != 0) {
        return Ok(None);
    }
    Ok(Some(Tensor::from_slice([rows, blocks, 1], quantization.scales())?))
}

/// The stored values of `x` in whole bytes. A constant's are not copied for it.
fn without_scales(t: &mut Tracer, x: TensorId) -> Result<TensorId> {
    let operand = t.graph().operand(x).clone();
    let plain = TensorInfo::new(operand.info.data_type(), operand.info.shape());
    let x = match operand.constant {
        Some(data) => t.shared_constant(operand.name, plain, data)?,
        None => t.cast(x, plain.data_type())?,
    };
    whole_bytes(t, x)
}

fn gather_nd(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let indices = as_indices(t, operands.input(1)?)?;
    Ok(t.add(GatherNd::new(), &[operands.input(0)?, indices])?)
}

fn where_set(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let found = t.add_many(NonZero::new(), &[operands.input(0)?])?;
    first_rows(t, found[0], found[1])
}

/// The first `count` of `rows`, where one layer outputs both.
fn first_rows(t: &mut Tracer, rows: TensorId, count: TensorId) -> Result<TensorId> {
    t.hold(rows);
    let count = to_size(t.read_i64(count)?)?;
    t.release(rows);
    t.slice_axis(rows, 0, Stride::contiguous(0, count))
}

fn unique(t: &mut Tracer, operands: &Operands) -> Result<Vec<TensorId>> {
    let x = operands.input(0)?;
    let [count] = t.dimensions(x)?;
    let [firsts, places, _] = t.unique(x, count, false)?;
    Ok(vec![t.add(Gather::new(), &[x, firsts])?, places])
}
