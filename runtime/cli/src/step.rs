//! A decoder's step: the run that follows a prompt, and takes one more token.

use anyhow::{Context, Result};
use tenon::{Dimension, Tensor};

use crate::inputs::views;
use crate::session::Session;

/// A step that can be taken again and again.
pub struct Step {
    session: tenon::Session,
    prompt_length: usize,
    inputs: Vec<Tensor>,
}

impl Step {
    /// Runs the inputs as a prompt, if the model keeps a key-value cache. The step feeds the
    /// prompt's last token once more, or all its tokens if the model fixes their number.
    pub fn after_prompt(prompt: &Session) -> Result<Option<Self>> {
        let model = &prompt.model;
        let Some(cache) = model.cache_ports().filter(|_| model.kv_cache().is_some()) else {
            return Ok(None);
        };
        let mut session = prompt.network.session();
        session.run(&views(&prompt.inputs))?;
        let prompt_length = session.cache_length();
        let last = prompt_length - 1;

        let axes = |input: usize| model.inputs()[input].dimensions.as_deref().unwrap_or_default();
        let token_axis = axes(cache.tokens).iter().take(2).next_back();
        let token_axis = token_axis.filter(|axis| matches!(axis, Dimension::Variable { .. }));
        let added = if token_axis.is_some() { 1 } else { prompt_length };
        let mut inputs = prompt.inputs.clone();
        for (index, input) in inputs.iter_mut().enumerate() {
            for (axis, dimension) in axes(index).iter().enumerate().rev() {
                if cache.masks.contains(&index) && axis + 1 == axes(index).len() {
                    let columns = (0..prompt_length + added).map(|column| column.min(last));
                    *input = pick(input, axis, &Vec::from_iter(columns))?;
                } else if Some(dimension) == token_axis && input.info().shape()[axis] == last + 1 {
                    // Unnamed axes all look alike, so only one of each input counts tokens.
                    *input = pick(input, axis, &[last])?;
                    break;
                }
            }
        }
        Ok(Some(Self { session, prompt_length, inputs }))
    }

    /// Calls `action` with a session that holds just the prompt, and with the step's inputs.
    pub fn with<T>(
        &mut self,
        action: impl FnOnce(&mut tenon::Session, &[tenon::TensorView<'_>]) -> tenon::Result<T>,
    ) -> Result<T> {
        self.session.truncate_cache(self.prompt_length)?;
        action(&mut self.session, &views(&self.inputs)).context("in the step after the prompt")
    }
}

/// The slices of `tensor` at these indices along `axis`.
fn pick(tensor: &Tensor, axis: usize, indices: &[usize]) -> Result<Tensor> {
    let (info, mut shape) = (tensor.info(), tensor.info().shape().to_vec());
    let width = info.data_type().size_of(shape[axis + 1..].iter().product());
    let size = std::mem::replace(&mut shape[axis], indices.len());
    let mut bytes = Vec::new();
    for line in tensor.bytes().chunks_exact((size * width).max(1)) {
        indices.iter().for_each(|index| bytes.extend_from_slice(&line[index * width..][..width]));
    }
    Ok(Tensor::from_bytes(info.with_shape(shape), &bytes)?)
}
