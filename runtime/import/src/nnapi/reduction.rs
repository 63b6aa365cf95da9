//! Operations that combine or rank the elements along axes.

use tenon_graph::layers::BinaryFunction;
use tenon_graph::{DataType, TensorId};

use super::Lowering::{As, Many, One};
use super::call::int;
use super::{Call, Operation};
use crate::Result;
use crate::error::ensure;
use crate::lower::{Stride, resolve_axis};

pub(super) const OPERATIONS: &[Operation] = &[
    ("ARGMAX", As("ARG_MAX")),
    ("ARGMIN", As("ARG_MIN")),
    ("MEAN", One(|c| reduce(c, "MEAN"))),
    ("REDUCE_ALL", One(|c| reduce(c, "REDUCE_ALL"))),
    ("REDUCE_ANY", One(|c| reduce(c, "REDUCE_ANY"))),
    ("REDUCE_MAX", One(|c| reduce(c, "REDUCE_MAX"))),
    ("REDUCE_MIN", One(|c| reduce(c, "REDUCE_MIN"))),
    ("REDUCE_PROD", One(|c| reduce(c, "REDUCE_PROD"))),
    ("REDUCE_SUM", One(|c| reduce(c, "SUM"))),
    ("TOPK_V2", Many(top_k)),
];

fn reduce(c: &mut Call, operator: &'static str) -> Result<TensorId> {
    let keep_dims = int("keep_dims", c.int(2)? > 0);
    c.tflite(operator, &[keep_dims], &[c.input(0)?, c.input(1)?])
}

/// Of equal elements Android puts the later first, so the axis is ranked in reverse.
fn top_k(c: &mut Call) -> Result<Vec<TensorId>> {
    let (x, k) = (c.input(0)?, c.size(1)?);
    let axis = resolve_axis(-1, c.rank(x))?;
    let size = c.shape(x)[axis];
    ensure!((1..=size).contains(&k), "it cannot take the greatest {k} of {size} elements");
    let reversed = c.slice_axis(x, axis, Stride::reversed(size))?;
    let found = c.tflite_many("TOPK_V2", &[], &[Some(reversed), Some(c.input(1)?)])?;
    let from_end = c.cast(found[1], DataType::Int32)?;
    let last = c.scalar_like(from_end, (size - 1) as f64)?;
    Ok(vec![found[0], c.binary(BinaryFunction::Sub, last, from_end)?])
}
