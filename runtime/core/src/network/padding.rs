//! The inputs that let one plan of a decoder serve every length of its cache: the masks, with room
//! for the cache's capacity, and the length itself.

use tenon_graph::{DataType, Tensor, TensorInfo};
use tenon_import::CachePorts;

use super::rows::{Rows, resized};
use crate::Result;
use crate::execute::Binding;

#[derive(Debug, Clone)]
pub(super) struct Padding {
    masks: Vec<Tensor>,
    length: Tensor,
}

impl Padding {
    pub fn new() -> Result<Self> {
        Ok(Self { masks: Vec::new(), length: Tensor::zeros(Self::length_info())? })
    }

    pub fn length_info() -> TensorInfo {
        TensorInfo::new(DataType::Int32, [1])
    }

    /// The first of the masks among `inputs` that does not cover `total` tokens.
    pub fn wrong_mask(cache: &CachePorts, inputs: &[Binding<'_>], total: usize) -> Option<usize> {
        cache.masks.iter().copied().find(|&mask| inputs[mask].info().shape().last() != Some(&total))
    }

    /// Replaces the masks among `inputs`, none of which is [wrong](Self::wrong_mask), by padded
    /// copies. Returns the input that holds `length`.
    pub fn bind<'a>(
        &'a mut self,
        cache: &CachePorts,
        inputs: &mut [Binding<'a>],
        [length, capacity]: [usize; 2],
    ) -> Result<Binding<'a>> {
        for (index, &mask) in cache.masks.iter().enumerate() {
            let (info, axis) = (inputs[mask].info(), inputs[mask].info().rank() - 1);
            let fits = |padded: &Tensor| {
                padded.info().shape().split_last() == Some((&capacity, &info.shape()[..axis]))
            };
            if !self.masks.get(index).is_some_and(fits) {
                self.masks.truncate(index);
                self.masks.push(Tensor::zeros(resized(info, axis, capacity))?);
            }
            let (rows, padded) = (Rows::along(info, axis), self.masks[index].bytes_mut());
            rows.copy(inputs[mask].bytes()?, rows.with_count(capacity), padded);
        }
        for (&mask, padded) in cache.masks.iter().zip(&self.masks) {
            inputs[mask] = Binding::read_tensor(padded);
        }
        self.length.as_mut_slice()?[0] = length as i32;
        Ok(Binding::read_tensor(&self.length))
    }
}
