//! Recurrent state, carried from one run to the next.

use tenon_graph::{Tensor, TensorView, TensorViewMut};

use super::{Network, PlannedStage, Run, RunOptions, stages};
use crate::Result;
use crate::execute::{Binding, Bindings};

/// A sequence of runs of one network, each of which starts from the state that the last one left.
/// A run that fails leaves the state as it was.
#[derive(Debug, Clone)]
pub struct Session {
    network: Network,
    states: Vec<Tensor>,
    /// What the next run writes to.
    spare: Vec<Tensor>,
}

impl Network {
    /// A session in the model's first state.
    ///
    /// ```
    /// # std::env::set_current_dir("../../tests/examples").unwrap();
    /// # let network = tenon::Runtime::new()?.load(tenon::Model::from_file("digits.tflite")?)?;
    /// let mut session = network.session();
    /// for frame in [[0.0f32; 64], [1.0; 64]] {
    ///     session.run(&[tenon::TensorView::from_slice([1, 8, 8, 1], &frame)?])?;
    /// }
    /// session.reset();
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn session(&self) -> Session {
        let states = self.0.model.states();
        Session { network: self.clone(), states: states.to_vec(), spare: states.to_vec() }
    }
}

impl Session {
    /// As [`Network::run`].
    pub fn run(&mut self, inputs: &[TensorView<'_>]) -> Result<Vec<Tensor>> {
        let Self { network, states, spare } = self;
        let inputs = network.with_states(inputs.iter().map(Binding::read), states)?;
        let outputs = network.drive(&inputs, RunOptions::new().context(), |run, last| {
            let graph = last.executable.graph();
            let mut infos = graph.outputs().iter().map(|&id| graph.info(id));
            let own = infos.by_ref().take(network.outputs().len());
            let mut outputs = own.cloned().map(Tensor::zeros).collect::<Result<Vec<_>, _>>()?;
            // A variable may change its shape.
            for (state, info) in spare.iter_mut().zip(infos).filter(|(it, info)| it.info() != *info)
            {
                *state = Tensor::zeros(info.clone())?;
            }
            let written = outputs.iter_mut().chain(&mut *spare).map(Binding::write_tensor);
            run.run_into(last, &Bindings::from_iter(written))?;
            Ok(outputs)
        })?;
        drop(inputs);
        std::mem::swap(states, spare);
        Ok(outputs)
    }

    /// As [`Network::run_into`], and state costs no allocation.
    pub fn run_into(
        &mut self,
        inputs: &[TensorView<'_>],
        outputs: &mut [TensorViewMut<'_>],
    ) -> Result<()> {
        let (inputs, outputs) =
            (inputs.iter().map(Binding::read), outputs.iter_mut().map(Binding::write));
        self.network.run_between(
            inputs,
            outputs,
            &self.states,
            &mut self.spare,
            RunOptions::new().context(),
        )?;
        std::mem::swap(&mut self.states, &mut self.spare);
        Ok(())
    }

    /// Like [`Network::plans_for`], from the present state and with each stage's inputs, so that
    /// parts of the next run can be tried on their own. The state stays as it is. A rolled loop's
    /// body is given for the turns 0, 1, 2, 4, 8 and so on.
    ///
    /// ```
    /// # std::env::set_current_dir("../../tests/examples").unwrap();
    /// # let network = tenon::Runtime::new()?.load(tenon::Model::from_file("digits.tflite")?)?;
    /// let picture = tenon::Tensor::from_slice([1, 8, 8, 1], &[0.5f32; 64])?;
    /// let stages = network.session().stages_for(&[picture.view()])?;
    /// assert_eq!(stages[0].inputs, [picture]);
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn stages_for(&self, inputs: &[TensorView<'_>]) -> Result<Vec<PlannedStage>> {
        let inputs = self.network.with_states(inputs.iter().map(Binding::read), &self.states)?;
        self.network.retry(|loaded| {
            let mut run = Run::new(loaded, &inputs, loaded.context(), self.network.next_seed());
            run.watched = Some(Vec::new());
            let trace = stages::advance(loaded, &mut run, true)?;
            run.watch(&trace.last)?;
            Ok(run.watched.take().unwrap_or_default())
        })
    }

    /// Goes back to the model's first state.
    pub fn reset(&mut self) {
        *self = self.network.session();
    }
}
