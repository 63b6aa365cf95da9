//! Joins consecutive steps that each copy a few bytes.
//!
//! A streaming model concatenates, splits and slices its small state around every layer. Starting
//! such a step takes longer than its copy, so a run of them becomes one step with many outputs.

use tenon_plugin::graph::TensorId;
use tenon_plugin::{Result, Run, SequenceBuilder, Workload};

use crate::plan::Group;
use crate::steps::copy::Line;

/// All the tensors of a step are alive at once, so a step joins no more groups than this.
const MAX_GROUPS: usize = 16;

/// An index into the step's inputs, or into its outputs.
#[derive(Clone, Copy)]
enum Source {
    Input(usize),
    Output(usize),
}

/// Each line, with what it reads and the index of the output that it writes.
#[derive(Default)]
struct ShortCopies(Vec<(Source, Line, usize)>);

impl Workload for ShortCopies {
    fn run(&self, run: Run<'_>) -> Result<()> {
        for (source, line, output) in &self.0 {
            let (earlier, rest) = run.outputs.split_at_mut(*output);
            let input = match *source {
                Source::Input(index) => run.inputs[index].bytes(),
                Source::Output(index) => earlier[index].bytes_mut(),
            };
            line.copy(input, rest[0].bytes_mut());
        }
        Ok(())
    }
}

/// The copies that have yet to become a step.
#[derive(Default)]
pub struct PendingCopies {
    copies: ShortCopies,
    /// The index of the first layer.
    layer: usize,
    names: Vec<String>,
    inputs: Vec<TensorId>,
    outputs: Vec<TensorId>,
    /// Each view of an output, with that output's index.
    views: Vec<(TensorId, usize)>,
}

impl PendingCopies {
    /// Adds a group that consists of these lines, each with the index of its input.
    pub fn add(
        &mut self,
        sequence: &mut SequenceBuilder,
        (layer, group): (usize, &Group),
        lines: Vec<(usize, Line)>,
    ) -> Result<()> {
        if self.outputs.len() == MAX_GROUPS {
            self.flush(sequence)?;
        }
        if self.outputs.is_empty() {
            self.layer = layer;
        }
        for (place, line) in lines {
            let id = group.inputs[place];
            let source = self.output_index(id).map(Source::Output).unwrap_or_else(|| {
                self.inputs.push(id);
                Source::Input(self.inputs.len() - 1)
            });
            self.copies.0.push((source, line, self.outputs.len()));
        }
        self.outputs.push(group.outputs[0]);
        self.names.push(group.name.clone());
        Ok(())
    }

    /// As [`SequenceBuilder::alias`], for an `input` that may still be pending.
    pub fn alias(
        &mut self,
        sequence: &mut SequenceBuilder,
        output: TensorId,
        input: TensorId,
    ) -> Result<()> {
        let Some(index) = self.output_index(input) else { return sequence.alias(output, input) };
        self.views.push((output, index));
        Ok(())
    }

    /// Makes the step. This must precede any other step, and the end of the sequence.
    pub fn flush(&mut self, sequence: &mut SequenceBuilder) -> Result<()> {
        if self.outputs.is_empty() {
            return Ok(());
        }
        let Self { copies, layer, names, inputs, outputs, views } = std::mem::take(self);
        sequence.push(layer, &names.join("+"), &inputs, &outputs, Box::new(copies))?;
        views.into_iter().try_for_each(|(view, index)| sequence.alias(view, outputs[index]))
    }

    fn output_index(&self, id: TensorId) -> Option<usize> {
        let viewed = || self.views.iter().rfind(|(view, _)| *view == id).map(|&(_, index)| index);
        self.outputs.iter().position(|&output| output == id).or_else(viewed)
    }
}
