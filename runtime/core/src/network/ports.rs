//! The caller's inputs and outputs, and whether they fit the model.

use tenon_graph::{Graph, TensorInfo, TensorView, TensorViewMut};
use tenon_import::Port;

use crate::execute::Binding;
use crate::{Error, Result, SharedBuffer};

/// An input of [`Network::run_with`](crate::Network::run_with).
#[derive(Debug)]
#[non_exhaustive]
pub enum Input<'a> {
    /// Any tensor.
    Tensor(TensorView<'a>),
    /// A registered buffer, which one run at a time can use.
    Shared(&'a mut SharedBuffer),
}

/// An output of [`Network::run_with`](crate::Network::run_with).
#[derive(Debug)]
#[non_exhaustive]
pub enum Output<'a> {
    /// Any tensor.
    Tensor(TensorViewMut<'a>),
    /// A registered buffer.
    Shared(&'a mut SharedBuffer),
}

impl Input<'_> {
    pub(super) fn bind(&mut self) -> Binding<'_> {
        match self {
            Self::Tensor(view) => Binding::read(view),
            Self::Shared(buffer) => Binding::shared(buffer),
        }
    }
}

impl Output<'_> {
    pub(super) fn bind(&mut self) -> Binding<'_> {
        match self {
            Self::Tensor(view) => Binding::write(view),
            Self::Shared(buffer) => Binding::shared(buffer),
        }
    }
}

pub(super) fn check_count(role: &str, ports: &[Port], given: usize) -> Result<()> {
    if given == ports.len() {
        return Ok(());
    }
    let list: Vec<_> = ports.iter().map(|port| format!("`{}` {port}", port.name)).collect();
    let (count, plural) = (ports.len(), if ports.len() == 1 { "" } else { "s" });
    Err(Error::Binding(format!(
        "the model has {count} {role}{plural} ({}), but was given {given}",
        list.join(", ")
    )))
}

pub(super) fn check_inputs<'a>(
    ports: &[Port],
    given: impl ExactSizeIterator<Item = &'a TensorInfo>,
) -> Result<()> {
    check_count("input", ports, given.len())?;
    let is_wrong = |(port, info): &(&Port, &TensorInfo)| {
        port.data_type != info.data_type() || !port.accepts_shape(info.shape())
    };
    match ports.iter().zip(given).find(is_wrong) {
        Some((port, info)) => Err(mismatch("input", port, &port.to_string(), info)),
        None => Ok(()),
    }
}

/// Outputs are held against the plan, since files often declare their shapes loosely or wrongly.
pub(super) fn check_outputs(ports: &[Port], graph: &Graph, given: &[Binding<'_>]) -> Result<()> {
    let planned = graph.outputs().iter().map(|&id| graph.info(id));
    let mut outputs = ports.iter().zip(planned).zip(given);
    outputs.try_for_each(|((port, info), binding)| match binding.is_writable() {
        true => check_output(port, info, binding.info()),
        false => Err(Error::Binding(format!("the output `{}` is in read-only memory", port.name))),
    })
}

/// A caller need not repeat the model's quantization.
pub(super) fn check_output(port: &Port, planned: &TensorInfo, given: &TensorInfo) -> Result<()> {
    if planned.data_type() == given.data_type() && planned.shape() == given.shape() {
        return Ok(());
    }
    Err(mismatch("output", port, &bare(planned), given))
}

fn mismatch(role: &str, port: &Port, expected: &str, given: &TensorInfo) -> Error {
    Error::Binding(format!("the {role} `{}` must be {expected}, but is {}", port.name, bare(given)))
}

pub(super) fn bare(info: &TensorInfo) -> String {
    info.clone().with_quantization(None).to_string()
}
