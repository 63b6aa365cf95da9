//! Runs in which outputs take the place of inputs, in the caller's own buffers.

use tenon_graph::{Tensor, TensorInfo, TensorView, TensorViewMut};

use super::allocated::{Allocated, Buffer};
use super::{Network, RunOptions, ports};
use crate::execute::{Binding, Bindings};
use crate::{Error, Result};

impl Network {
    /// Like [`run_allocating`](Self::run_allocating), for a model whose last outputs replace its last
    /// inputs. Those are in `updated`, and `allocate` is asked only for the outputs before them.
    ///
    /// A plan that updates such a tensor in place writes only what changes. So unlike a session's
    /// state, the tensors may have been written to when a run fails.
    #[doc(hidden)]
    pub fn run_updating<'o>(
        &self,
        inputs: &[TensorView<'_>],
        updated: &mut [TensorViewMut<'_>],
        options: &RunOptions,
        mut allocate: impl FnMut(usize, &TensorInfo) -> Result<TensorViewMut<'o>>,
    ) -> Result<Vec<TensorViewMut<'o>>> {
        let too_many =
            || Error::Binding("more tensors are to be updated than the model has outputs".into());
        let fresh = self.outputs().len().checked_sub(updated.len()).ok_or_else(too_many)?;
        let given = inputs.iter().map(Binding::read).chain(updated.iter_mut().map(Binding::write));
        let given = self.with_states(given, self.0.model.states())?;
        let mut outputs = Allocated::new(&self.outputs()[..fresh], &mut allocate);
        // For each of `updated`: its new value, unless the plan has written that in place.
        let separate = self.drive(&given, options.context(), |run, last| {
            outputs.request_rest(last)?;
            let pairs = (inputs.len()..).zip(fresh..self.outputs().len());
            let separate = pairs.map(|(input, output)| {
                let is_separate = last.twin_of(output) != Some(input);
                is_separate.then(|| Tensor::zeros(given[input].info().clone())).transpose()
            });
            let mut separate = separate.collect::<Result<Vec<_>, _>>()?;
            let mut bound =
                Bindings::from_iter(outputs.buffers().iter_mut().flatten().map(Buffer::bind));
            for (&shared, own) in given[inputs.len()..].iter().zip(&mut separate) {
                bound.push(own.as_mut().map_or(shared, Binding::write_tensor));
            }
            ports::check_outputs(self.outputs(), last.executable.graph(), &bound)?;
            run.run_into(last, &bound)?;
            drop(bound);
            Ok(separate)
        })?;
        drop(given);
        for (tensor, value) in updated.iter_mut().zip(separate) {
            value.inspect(|value| tensor.bytes_mut().copy_from_slice(value.bytes()));
        }
        Ok(outputs.finish())
    }
}
