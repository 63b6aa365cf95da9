//! State that is carried from one run to the next: a model's own, or a key-value cache.

use tenon_graph::{Tensor, TensorView, TensorViewMut};

use super::kv_cache::KvCache;
use super::padding::Padding;
use super::state::State;
use super::{Network, PlannedStage, Run, RunOptions, ports, stages};
use crate::execute::{Binding, Bindings};
use crate::{Error, Result};

/// A sequence of runs of one network, each of which starts from the state that the last one left.
/// A run that fails leaves the state as it was.
#[derive(Debug, Clone)]
pub struct Session {
    network: Network,
    state: State,
    /// The tokens in the key-value cache. While there are none, `state` is of no use.
    length: usize,
    padding: Option<Padding>,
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
        let state = State::new(self.0.model.states().to_vec());
        Session { network: self.clone(), state, length: 0, padding: None }
    }
}

impl Session {
    /// As [`Network::run`].
    pub fn run(&mut self, inputs: &[TensorView<'_>]) -> Result<Vec<Tensor>> {
        let model = &self.network.0.model;
        if model.states().is_empty() && model.kv_cache().is_none() {
            return self.network.run(inputs);
        }
        let mut outputs = Vec::new();
        self.advance(inputs, Outputs::Fresh(&mut outputs)).map(|()| outputs)
    }

    /// As [`Network::run_into`], and state costs no allocation.
    pub fn run_into(
        &mut self,
        inputs: &[TensorView<'_>],
        outputs: &mut [TensorViewMut<'_>],
    ) -> Result<()> {
        ports::check_count("output", self.network.outputs(), outputs.len())?;
        self.advance(inputs, Outputs::Given(outputs))
    }

    /// How many tokens the [key-value cache](crate::ImportOptions::kv_cache) holds for each row of
    /// the batch. It is 0 for a model without one.
    pub fn cache_length(&self) -> usize {
        self.length
    }

    /// Keeps only the first `length` tokens in the key-value cache, as if no later one had been fed.
    pub fn truncate_cache(&mut self, length: usize) -> Result<()> {
        if self.network.0.model.kv_cache().is_none() {
            return Err(Error::Setting("the model was opened without `kv-cache`".into()));
        }
        if length > self.length {
            let held = self.length;
            return Err(Error::Setting(format!(
                "the key-value cache cannot be cut to {length} tokens, since it holds only {held}"
            )));
        }
        self.length = length;
        Ok(())
    }

    fn advance(&mut self, inputs: &[TensorView<'_>], mut outputs: Outputs<'_, '_>) -> Result<()> {
        let Self { network, state, length, padding } = self;
        let cache = KvCache::of(&network.0.model);
        let mut inputs = network.with_states(inputs.iter().map(Binding::read), &[])?;
        let next_length = cache.map_or(Ok(0), |cache| cache.length_after(*length, &inputs))?;
        let is_first = cache.is_some() && *length == 0;
        if is_first {
            *state = State::default();
        }
        let (own, (current, mut next)) = (inputs.len(), state.bind());
        inputs.extend(current);
        if let Some(cache) = cache.filter(|_| !is_first) {
            let padding =
                padding.take().map_or_else(Padding::new, Ok).map(|it| padding.insert(it))?;
            let length = padding.bind(cache.ports, &mut inputs, [*length, cache.capacity])?;
            inputs.push(length);
        }
        let presents = network.drive(&inputs, RunOptions::new().context(), |run, last| {
            let mut bound = Bindings::new();
            match &mut outputs {
                Outputs::Given(views) => bound.extend(views.iter_mut().map(Binding::write)),
                Outputs::Fresh(tensors) => {
                    **tensors = last.allocate_outputs(0..network.outputs().len())?;
                    bound.extend(tensors.iter_mut().map(Binding::write_tensor));
                }
            }
            next.bind(&last.executable, &inputs[own..], &mut bound)?;
            network.run_last_stage(run, last, &bound)
        })?;
        drop(inputs);
        match cache.filter(|_| is_first) {
            Some(cache) => *state = State::new(cache.adopt(presents)?),
            None => state.commit(),
        }
        *length = next_length;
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
        let cache = KvCache::of(&self.network.0.model);
        let states = if cache.is_some() && self.length == 0 { &[] } else { self.state.tensors() };
        let mut padding = Padding::new()?;
        let mut inputs = self.network.with_states(inputs.iter().map(Binding::read), states)?;
        if let Some(cache) = cache.filter(|_| self.length > 0) {
            cache.length_after(self.length, &inputs)?;
            let length = padding.bind(cache.ports, &mut inputs, [self.length, cache.capacity])?;
            inputs.push(length);
        }
        self.network.retry(|loaded| {
            let mut run = Run::new(loaded, &inputs, loaded.context(), self.network.next_seed());
            run.watched = Some(Vec::new());
            let trace = stages::advance(loaded, &mut run, true)?;
            run.watch(&trace.last)?;
            Ok(run.watched.take().unwrap_or_default())
        })
    }

    /// Goes back to the model's first state, with an empty key-value cache.
    pub fn reset(&mut self) {
        *self = self.network.session();
    }
}

/// Where a run puts the model's own outputs.
enum Outputs<'a, 'v> {
    Given(&'a mut [TensorViewMut<'v>]),
    Fresh(&'a mut Vec<Tensor>),
}
