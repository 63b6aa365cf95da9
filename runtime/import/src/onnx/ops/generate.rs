//! Operators that make a tensor out of a few numbers.

use tenon_graph::Tensor;

use super::{Operator, op};
use crate::Result;
use crate::error::{bail, ensure};
use crate::onnx::literal::Literal;
use crate::onnx::node::Node;
use crate::onnx::program::{Lowering, layers};
use crate::onnx::types;

pub(super) const OPERATORS: &[Operator] = &[
    op("Constant", 1, 0..=0, constant),
    op("ConstantOfShape", 9, 1..=1, constant_of_shape),
    op("EyeLike", 9, 1..=1, eye_like),
    op("Range", 11, 3..=3, range),
];

fn constant(node: &mut Node) -> Result<Lowering> {
    let name = node.name;
    let listed = if let Some(literal) = node.tensor("value")? {
        return Ok(Lowering::Constant(Literal { name: name.into(), ..literal }));
    } else if let Some(literal) = node.sparse_tensor("sparse_value")? {
        return Ok(Lowering::Constant(literal));
    } else if let Some(value) = node.optional_int("value_int")? {
        Tensor::from_slice([], &[value])
    } else if let Some(value) = node.optional_float("value_float")? {
        Tensor::from_slice([], &[value])
    } else if let Some(values) = node.ints("value_ints")? {
        Tensor::from_slice([values.len()], &values)
    } else if let Some(values) = node.floats("value_floats")? {
        Tensor::from_slice([values.len()], &values)
    } else {
        bail!("only numbers are supported as constants");
    };
    Ok(Lowering::Constant(Literal::new(name, listed?)))
}

fn constant_of_shape(node: &mut Node) -> Result<Lowering> {
    let zero = Literal::new(node.name, Tensor::from_slice([], &[0f32])?);
    let mut value = node.tensor("value")?.unwrap_or(zero);
    ensure!(value.info.element_count() == 1, "`value` must be one number, not {}", value.info);
    value.info = value.info.with_shape([]);
    layers(move |c| {
        let (value, (sizes, growing)) = (c.literal(&value)?, c.padded_shape(0)?);
        let y = c.broadcast_to(value, &types::shape(&sizes)?)?;
        c.set_growing(y, growing);
        Ok(y)
    })
}

fn eye_like(node: &mut Node) -> Result<Lowering> {
    let (data_type, diagonal) = (node.data_type("dtype")?, node.int("k", 0)?);
    layers(move |c| {
        let x = c.input(0)?;
        let [rows, columns] = c.dimensions(x)?;
        let is_set = |index: usize| (index % columns) as i64 - (index / columns) as i64 == diagonal;
        c.table(data_type.unwrap_or(c.data_type(x)), &[rows, columns], |i| is_set(i).into())
    })
}

fn range(node: &mut Node) -> Result<Lowering> {
    node.ignore(&["stash_type"]);
    layers(|c| {
        let data_type = c.data_type(c.labelled(0)?);
        if data_type.is_float() {
            let (start, limit, step) = (c.real(0)?, c.real(1)?, c.real(2)?);
            ensure!(step != 0.0, "its step must not be 0");
            let count = ((limit - start) / step).ceil() as usize;
            return c.table(data_type, &[count], |index| start + index as f64 * step);
        }
        let (&[start], &[limit], step) = (&c.sizes(0)?[..], &c.sizes(1)?[..], c.int(2)?) else {
            bail!("its start and its limit must be one value each");
        };
        if start.slope == 0 && limit.slope == 0 {
            return c.range(data_type, [start.offset, limit.offset, step]);
        }
        ensure!(step == 1, "it counts the cache's rows in steps of {step}");
        let (count, grows) = c.padded_size(limit - start)?;
        let steps = c.range(data_type, [0, count, 1])?;
        c.set_growing(steps, grows.then_some(0));
        let start = c.extents(data_type, &[1], &[start])?;
        c.plus(steps, start)
    })
}
