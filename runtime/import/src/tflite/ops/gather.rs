//! Operators that pick elements by index, or find indices.

use tenon_graph::layers::{Gather, GatherNd, NonZero};
use tenon_graph::{DataType, TensorId};

use super::elements::to_float;
use super::matrix::{signed, whole_bytes};
use super::{Operands, Operator, Prepared, Site, builtin, many, one};
use crate::Result;
use crate::error::ensure;
use crate::lower::{resolve_axis, to_size};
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
    let (indices, wanted) = (as_indices(t, indices)?, output.data_type()?);
    if wanted.is_float() && layer.dequantizes(t.info(data)) {
        let rows = t.add(layer, &[data, indices])?;
        return t.cast(rows, wanted);
    }
    let mut data = whole_bytes(t, data)?;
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
    one(move |t, operands| {
        let [indices, mut table] = operands.inputs()?;
        if data_type.is_float() {
            table = signed(t, table)?;
        }
        pick(t, Gather::new(), [table, indices], operands.output()?)
    })
}

fn gather_nd(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    let indices = as_indices(t, operands.input(1)?)?;
    Ok(t.add(GatherNd::new(), &[operands.input(0)?, indices])?)
}

fn where_set(t: &mut Tracer, operands: &Operands) -> Result<TensorId> {
    t.used_rows(NonZero::new(), &[operands.input(0)?])
}

fn unique(t: &mut Tracer, operands: &Operands) -> Result<Vec<TensorId>> {
    let x = operands.input(0)?;
    let [count] = t.dimensions(x)?;
    let [firsts, places, _] = t.unique(x, count, false)?;
    Ok(vec![t.add(Gather::new(), &[x, firsts])?, places])
}
