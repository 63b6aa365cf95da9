//! Which layers each operator becomes. Nothing here knows how a model is stored.
//!
//! An operator is lowered in two steps. At load, its `prepare` function checks a [`Site`] and
//! gives the reason for a refusal, or a [`Lowering`] that has the options in typed form. For each
//! set of shapes, that lowering then adds layers to a tracer.

mod activation;
mod control;
mod convolution;
mod creation;
mod detection;
mod elements;
mod elementwise;
mod fourier;
mod gather;
mod joining;
mod lacking;
mod landmarks;
mod lstm;
mod matrix;
mod mediapipe;
mod normalization;
mod padding;
mod pooling;
mod recurrent;
mod reduction;
mod reshaping;
mod scatter;
mod site;
mod slicing;
#[cfg(test)]
mod tests;
mod versions;

use std::sync::Arc;

pub(super) use convolution::Padding;
pub(super) use elements::conform;
pub(crate) use elements::{compute, relabel, requantize};
pub(super) use site::{Operands, Site};
use tenon_graph::TensorId;
use tenon_graph::layers::Custom;

use super::description::{Code, Content};
use crate::Result;
use crate::error::{bail, ensure};
use crate::tracer::Tracer;

const FAMILIES: &[(&str, &[Operator])] = &[
    ("Convolution", convolution::OPERATORS),
    ("Pooling and resizing", pooling::OPERATORS),
    ("Matrix products", matrix::OPERATORS),
    ("Element by element", elementwise::OPERATORS),
    ("Conversion", elements::OPERATORS),
    ("Normalisation", normalization::OPERATORS),
    ("Reduction", reduction::OPERATORS),
    ("Reshaping", reshaping::OPERATORS),
    ("Joining and splitting", joining::OPERATORS),
    ("Slicing", slicing::OPERATORS),
    ("Padding", padding::OPERATORS),
    ("Gathering", gather::OPERATORS),
    ("Scattering", scatter::OPERATORS),
    ("Making tensors", creation::OPERATORS),
    ("LSTM", lstm::OPERATORS),
    ("Other recurrent layers", recurrent::OPERATORS),
    ("Complex numbers", fourier::OPERATORS),
    ("Detection", detection::OPERATORS),
    ("MediaPipe's pictures", mediapipe::OPERATORS),
    ("MediaPipe's landmarks", landmarks::OPERATORS),
    ("Control flow and variables", control::OPERATORS),
];

pub(super) struct Operator {
    /// `None` for a custom operator, which goes by its name.
    code: Option<i32>,
    pub name: &'static str,
    least_inputs: usize,
    prepare: fn(&Site) -> Prepared,
}

type Prepared = Result<Lowering>;
type Lower = Box<dyn Fn(&mut Tracer, &Operands) -> Result<Vec<TensorId>> + Send + Sync>;

pub(super) enum Lowering {
    Layers(Lower),
    /// Gives the outputs, and then the next values of the inputs at the positions `states`.
    Recurrent {
        states: &'static [usize],
        lower: Lower,
    },
    Call(usize),
    CallOnce(usize),
    If {
        then: usize,
        otherwise: usize,
    },
    While {
        condition: usize,
        body: usize,
    },
    /// Opens the variable of this name.
    Handle(Arc<str>),
    Read,
    Assign,
}

impl Lowering {
    /// The subgraphs that it may call.
    pub fn callees(&self) -> Vec<usize> {
        match *self {
            Self::Call(subgraph) | Self::CallOnce(subgraph) => vec![subgraph],
            Self::If { then, otherwise } => vec![then, otherwise],
            Self::While { condition, body } => vec![condition, body],
            _ => Vec::new(),
        }
    }
}

const fn builtin(
    code: i32,
    name: &'static str,
    least_inputs: usize,
    prepare: fn(&Site) -> Prepared,
) -> Operator {
    Operator { code: Some(code), name, least_inputs, prepare }
}

const fn custom(
    name: &'static str,
    least_inputs: usize,
    prepare: fn(&Site) -> Prepared,
) -> Operator {
    Operator { code: None, name, least_inputs, prepare }
}

/// A lowering with one output.
fn one(
    lower: impl Fn(&mut Tracer, &Operands) -> Result<TensorId> + Send + Sync + 'static,
) -> Prepared {
    many(move |t, operands| Ok(vec![lower(t, operands)?]))
}

fn many(
    lower: impl Fn(&mut Tracer, &Operands) -> Result<Vec<TensorId>> + Send + Sync + 'static,
) -> Prepared {
    Ok(Lowering::Layers(Box::new(lower)))
}

fn recurrent(
    states: &'static [usize],
    lower: impl Fn(&mut Tracer, &Operands) -> Result<Vec<TensorId>> + Send + Sync + 'static,
) -> Prepared {
    Ok(Lowering::Recurrent { states, lower: Box::new(lower) })
}

pub(super) fn find(code: &Code) -> Option<&'static Operator> {
    FAMILIES.iter().flat_map(|(_, operators)| *operators).find(|operator| match code {
        Code::Builtin(code) => operator.code == Some(*code),
        Code::Custom { name, .. } => operator.code.is_none() && operator.name == name,
    })
}

/// The builtin operator of this name.
pub(super) fn builtin_code(name: &str) -> Option<Code> {
    let mut operators = FAMILIES.iter().flat_map(|(_, operators)| *operators);
    operators.find(|operator| operator.name == name)?.code.map(Code::Builtin)
}

/// Whether the operator calls a subgraph or uses a resource variable.
pub(super) fn is_control(code: &Code) -> bool {
    control::OPERATORS
        .iter()
        .any(|operator| operator.code.map(Code::Builtin).as_ref() == Some(code))
}

/// The operator's name, as the format spells it.
pub(super) fn name(code: &Code) -> String {
    match code {
        Code::Custom { name, .. } => name.clone(),
        Code::Builtin(number) => find(code)
            .map(|operator| operator.name)
            .or_else(|| lacking::name(*number))
            .map_or_else(|| format!("builtin operator {number}"), String::from),
    }
}

/// The lowering of a node, or the reason why there is none.
pub(super) fn prepare(site: &Site) -> Prepared {
    let lowering = match (find(site.code()), site.code()) {
        (Some(operator), _) => {
            versions::check(operator.name, site.version())?;
            let (least, found) = (operator.least_inputs, site.input_count());
            ensure!(found >= least, "it needs {least} inputs, but has {found}");
            (operator.prepare)(site)?
        }
        (None, Code::Custom { name, options }) => {
            let layer = Custom::new().operator(name.clone()).options(options.clone());
            many(move |t, operands| {
                let declared = operands.outputs().map(|output| output.info());
                t.add_custom(layer.clone(), &operands.present(), declared.collect::<Result<_>>()?)
            })?
        }
        (None, Code::Builtin(_)) => bail!("this operator is not implemented"),
    };
    if let Some(field) = site.unknown_field() {
        bail!("{field} is set, and is unknown; use a newer Tenon");
    }
    let takes_handles = !matches!(lowering, Lowering::Layers(_) | Lowering::Recurrent { .. });
    for tensor in site.tensors().filter(|t| !(takes_handles && t.content == Content::Resource)) {
        tensor.data_type()?;
    }
    Ok(lowering)
}
