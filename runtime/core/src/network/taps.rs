//! Shows what each stage of a run is given, so that a tool can run parts of it again.

use tenon_graph::{Tensor, TensorView};

use super::Network;
use super::stages::{self, Progress};
use crate::execute::Binding;
use crate::{Plan, Result};

impl Network {
    /// Like [`plans_for`](Self::plans_for), from these states, and with each stage's inputs. The
    /// last stage's outputs are the model's and then the next states. Only `tenon diff` needs it.
    #[doc(hidden)]
    pub fn stages_for(
        &self,
        inputs: &[TensorView<'_>],
        states: &[Tensor],
    ) -> Result<Vec<(Plan, Vec<Tensor>)>> {
        let inputs = self.with_states(inputs.iter().map(Binding::read), states)?;
        self.persist(|loaded| {
            let Progress { trace, values } =
                stages::advance(loaded, &inputs, loaded.conduct(), true)?;
            let mut tapped = Vec::new();
            for stage in trace.stages() {
                let given =
                    stage.inputs.iter().map(|&value| values.bind(value, &inputs)?.to_tensor());
                tapped.push((stage.executable.plan.clone(), given.collect::<Result<_>>()?));
            }
            Ok(tapped)
        })
    }
}
