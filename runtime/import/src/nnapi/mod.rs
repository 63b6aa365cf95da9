//! Lowers the operations of Android's Neural Networks API, mostly through TFLite's lowerings.
//!
//! This serves Tenon's own NNAPI library, and may change in any release. That library has checked
//! the number and the types of each operation's operands. What depends on shapes and values is
//! checked here. An operation's parameters are operands too, and are read while tracing, so they
//! need not be constants.

mod call;
mod detection;
mod elementwise;
mod movement;
mod normalization;
mod recurrent;
mod reduction;
mod spatial;

use call::Call;
use tenon_graph::TensorId;

use crate::model::Imported;
use crate::tflite::dialect::{self, Lower};
use crate::tflite::fragment::Subgraph;
use crate::{Dimension, Model, Port, Result};

const FAMILIES: &[&[Operation]] = &[
    detection::OPERATIONS,
    elementwise::OPERATIONS,
    movement::OPERATIONS,
    normalization::OPERATIONS,
    recurrent::OPERATIONS,
    reduction::OPERATIONS,
    spatial::OPERATIONS,
];

type Operation = (&'static str, Lowering);

#[derive(Clone, Copy)]
enum Lowering {
    /// TFLite's operator of this name, which takes the same inputs and no options.
    As(&'static str),
    One(fn(&mut Call) -> Result<TensorId>),
    Many(fn(&mut Call) -> Result<Vec<TensorId>>),
}

fn find(name: &str) -> Option<Lowering> {
    let mut operations = FAMILIES.iter().copied().flatten();
    operations.find(|(known, _)| *known == name).map(|&(_, lowering)| lowering)
}

/// Whether the operation of this name, such as `CONV_2D`, can be lowered.
pub fn is_implemented(operation: &str) -> bool {
    find(operation).is_some()
}

/// A model of subgraphs, the first of which is the main one.
///
/// Each operation is a custom operator of its own name, except that `IF` and `WHILE` are TFLite's.
/// A size of 0 in a tensor's shape is unspecified. The inputs for which `may_be_omitted` holds take
/// any shape, since an empty tensor stands for one that is omitted.
pub fn model(subgraphs: Vec<Subgraph>, may_be_omitted: impl Fn(usize) -> bool) -> Result<Model> {
    let main = &subgraphs[0];
    let has_shape =
        |(index, &tensor): (usize, &usize)| main.tensors[tensor].has_rank && !may_be_omitted(index);
    let has_shape = Vec::from_iter(main.inputs.iter().enumerate().map(has_shape));
    let mut imported: Imported = dialect::import(subgraphs, |name| find(name).map(lower))?;
    for (Port { dimensions, .. }, has_shape) in imported.inputs.iter_mut().zip(has_shape) {
        *dimensions = dimensions.take().filter(|_| has_shape);
        for axis in dimensions.iter_mut().flatten().filter(|axis| **axis == Dimension::Fixed(0)) {
            *axis = Dimension::Variable { name: String::new(), default: None };
        }
    }
    imported.outputs.iter_mut().for_each(|port| port.dimensions = None);
    Ok(Model::without_file(imported))
}

fn lower(lowering: Lowering) -> Lower {
    Box::new(move |tracer, inputs, outputs| {
        let mut call = Call::new(tracer, inputs, outputs);
        let results = match lowering {
            Lowering::As(name) => vec![call.tflite(name, &[], &call.all()?)?],
            Lowering::One(lower) => vec![lower(&mut call)?],
            Lowering::Many(lower) => lower(&mut call)?,
        };
        call.finish(results)
    })
}
