//! Layers that move data without looking at it.

use tenon_plugin::Result;
use tenon_plugin::graph::layers::{Concat, Pad, PadMode};

use super::axes::{Walk, require_rank, steps, vector_count, widen};
use super::{Launch, Operand, Site, Storage, require};
use crate::kernels::Source;

/// Copies `shape` from the first tensor to the second, which have these steps.
pub fn copy(shape: &[usize], tensors: [Operand; 2], steps: [&[isize]; 2]) -> Result<Launch> {
    let walk = Walk::new(shape, steps)?;
    Ok(walk.pass(Launch::new(Source::Copy, walk.vector_count()).on(tensors)))
}

/// Copies `length` consecutive elements from the first tensor to the second.
pub fn copy_whole(tensors: [Operand; 2], length: usize) -> Result<Launch> {
    copy(&[length], tensors, [&[1]; 2])
}

/// Copies those outputs of a layer that could not be views of its input.
pub fn rearrange(site: Site<'_>) -> Result<Vec<Launch>> {
    let (tensors, mut launches) = (site.tensors, Vec::new());
    for (index, &output) in site.layer.outputs.iter().enumerate() {
        if let Some(view) =
            tensors.rearranged(site.layer, index).filter(|_| tensors.is_root(output))
        {
            let operands = [tensors.part(output, &view), tensors.operand(output)];
            let shape = tensors.graph.info(output).shape();
            launches.push(copy(shape, operands, [&view.steps, site.steps(output)])?);
        }
    }
    Ok(launches)
}

pub fn concat(op: &Concat, site: Site<'_>) -> Result<Vec<Launch>> {
    let (output, mut launches, mut start) = (site.layer.outputs[0], Vec::new(), 0);
    for index in 0..site.layer.inputs.len() {
        let (to, shape) =
            (site.tensors.view(output).clone().from(op.axis, start), site.input_shape(index));
        let operands = [site.input(index), site.tensors.part(output, &to)];
        launches.push(copy(shape, operands, [site.input_steps(index), &to.steps])?);
        start += shape[op.axis];
    }
    Ok(launches)
}

pub fn pad(op: &Pad, site: Site<'_>) -> Result<Launch> {
    let (input, output) = (site.input_shape(0), site.output_shape());
    require_rank(input.len())?;
    require(op.mode as usize <= PadMode::Wrap as usize, "it lacks this mode")?;
    let value = match site.layer.inputs.len() {
        1 => Operand::new(Storage::Zero, site.input(0).format),
        _ => site.input(1),
    };
    let mut launch =
        Launch::new(Source::Pad, vector_count(output)).on([site.input(0), value, site.output()]);
    for shape in [output, input] {
        launch =
            launch.with(widen(shape.iter().copied(), 1)).with(widen(steps(shape).into_iter(), 0));
    }
    Ok(launch.with(widen(op.before.iter().copied(), 0)).with(op.mode as usize))
}
