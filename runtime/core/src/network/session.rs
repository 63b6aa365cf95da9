//! State that is carried from one run to the next: a model's own, or a key-value cache.

use tenon_graph::{Tensor, TensorView, TensorViewMut};

use super::kv_cache::{Fill, KvCache};
use super::padding::Padding;
use super::state::State;
use super::{Input, Loaded, Network, Output, PlannedStage, Run, RunOptions, ports, stages};
use crate::execute::{Binding, Bindings, RunContext, StateTensor};
use crate::{Error, Plan, ProfileEvent, Profiler, Result};

/// A sequence of runs of one network, each of which starts from the state that the last one left.
/// A run that fails leaves the state as it was.
///
/// A key-value cache stays on the device that uses it, and is [lost](Error::StateLost) with that
/// device. A clone has a copy of the state, in host memory.
#[derive(Debug, Clone)]
pub struct Session {
    /// Before the network, so that its tensor handles are gone by the unload.
    state: State,
    network: Network,
    /// Of the key-value cache. While that holds no token, `state` is of no use.
    fill: Fill,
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
        let state = State::new(self.0.model.states().iter().map(StateTensor::copy_of).collect());
        Session { network: self.clone(), state, fill: Fill::default(), padding: None }
    }
}

impl Session {
    /// As [`Network::run`].
    pub fn run(&mut self, inputs: &[TensorView<'_>]) -> Result<Vec<Tensor>> {
        let options = RunOptions::new();
        self.run_fresh(inputs.iter().map(Binding::read), options.context(), Effect::Commit)
    }

    /// Like [`run`](Self::run), with registered buffers as inputs, and with options.
    pub fn run_to_tensors(
        &mut self,
        inputs: &mut [Input<'_>],
        options: &RunOptions,
    ) -> Result<Vec<Tensor>> {
        self.run_fresh(inputs.iter_mut().map(Input::bind), options.context(), Effect::Commit)
    }

    /// As [`Network::run_into`], and state costs no allocation.
    pub fn run_into(
        &mut self,
        inputs: &[TensorView<'_>],
        outputs: &mut [TensorViewMut<'_>],
    ) -> Result<()> {
        ports::check_count("output", self.network.outputs(), outputs.len())?;
        let (inputs, options) = (inputs.iter().map(Binding::read), RunOptions::new());
        self.advance(inputs, Outputs::Views(outputs), options.context(), Effect::Commit)
    }

    /// As [`Network::run_with`], and state costs no allocation.
    pub fn run_with(
        &mut self,
        inputs: &mut [Input<'_>],
        outputs: &mut [Output<'_>],
        options: &RunOptions,
    ) -> Result<()> {
        ports::check_count("output", self.network.outputs(), outputs.len())?;
        let inputs = inputs.iter_mut().map(Input::bind);
        self.advance(inputs, Outputs::Ports(outputs), options.context(), Effect::Commit)
    }

    /// As [`Network::profile`], from the present state. The state stays as it is.
    pub fn profile(
        &mut self,
        inputs: &[TensorView<'_>],
    ) -> Result<(Vec<Tensor>, Vec<ProfileEvent>)> {
        let profiler = Profiler::new();
        let (inputs, options) =
            (inputs.iter().map(Binding::read), RunOptions::new().profiler(&profiler));
        let outputs = self.run_fresh(inputs, options.context(), Effect::Discard)?;
        Ok((outputs, profiler.take_events()))
    }

    /// How many tokens the [key-value cache](crate::ImportOptions::kv_cache) holds for each row of
    /// the batch. It is 0 for a model without one.
    pub fn cache_length(&self) -> usize {
        self.fill.length
    }

    /// Keeps only the first `length` tokens in the key-value cache, as if no later one had been fed.
    pub fn truncate_cache(&mut self, length: usize) -> Result<()> {
        if self.network.0.model.kv_cache().is_none() {
            return Err(Error::Setting("the model was opened without `kv-cache`".into()));
        }
        if length > self.fill.length {
            let held = self.fill.length;
            return Err(Error::Setting(format!(
                "the key-value cache cannot be cut to {length} tokens, since it holds only {held}"
            )));
        }
        self.fill.length = length;
        Ok(())
    }

    fn is_stateless(&self) -> bool {
        let model = &self.network.0.model;
        model.states().is_empty() && model.kv_cache().is_none()
    }

    /// One run, into new tensors.
    fn run_fresh<'a>(
        &mut self,
        inputs: impl Iterator<Item = Binding<'a>>,
        context: RunContext<'_>,
        effect: Effect,
    ) -> Result<Vec<Tensor>> {
        if self.is_stateless() {
            return self.network.run_fresh(inputs.map(Binding::shorten).collect(), context);
        }
        let mut outputs = Vec::new();
        self.advance(inputs, Outputs::Fresh(&mut outputs), context, effect).map(|()| outputs)
    }

    /// One run.
    fn advance<'a>(
        &mut self,
        inputs: impl Iterator<Item = Binding<'a>>,
        mut outputs: Outputs<'_, '_>,
        context: RunContext<'_>,
        effect: Effect,
    ) -> Result<()> {
        let Self { network, state, fill, padding } = self;
        let cache = KvCache::of(&network.0.model);
        let mut inputs = network.with_states(inputs.map(Binding::shorten), &[])?;
        let next_fill = cache.map_or(Ok(*fill), |cache| cache.fill_after(*fill, &inputs))?;
        let is_first = cache.is_some() && fill.length == 0;
        if is_first {
            *state = State::default();
        }
        let (own, mut bound_state) = (inputs.len(), state.bind(&mut inputs));
        if let Some(cache) = cache.filter(|_| !is_first) {
            let padding =
                padding.take().map_or_else(Padding::new, Ok).map(|it| padding.insert(it))?;
            let length = padding.bind(cache.ports, &mut inputs, [fill.length, cache.capacity])?;
            inputs.push(length);
        }
        let presents = network.attempt(&inputs, context, |loaded, run| {
            bound_state.move_to(loaded);
            let last = &stages::advance(loaded, run, false)?.last;
            let mut bound = Bindings::new();
            match &mut outputs {
                Outputs::Views(views) => bound.extend(views.iter_mut().map(Binding::write)),
                Outputs::Ports(ports) => bound.extend(ports.iter_mut().map(Output::bind)),
                Outputs::Fresh(tensors) => {
                    **tensors = last.allocate_outputs(0..network.outputs().len())?;
                    bound.extend(tensors.iter_mut().map(Binding::write_tensor));
                }
            }
            bound_state.bind_next(last, own, &mut bound);
            let presents = network.run_last_stage(run, last, &bound)?;
            drop(bound);
            // A cache can be made again from its tokens. Recurrent state cannot, and is small.
            if cache.is_none() {
                bound_state.back_up_next()?;
            }
            Ok(presents)
        });
        drop(inputs);
        state.end_run(presents.as_ref().err());
        let presents = presents?;
        if effect == Effect::Discard {
            return Ok(());
        }
        match cache.filter(|_| is_first) {
            Some(cache) => *state = State::new(cache.adopt(presents)),
            None => state.commit(),
        }
        *fill = next_fill;
        Ok(())
    }

    /// Like [`Network::plans_for`], from the present state, which stays as it is.
    pub fn plans_for(&self, inputs: &[TensorView<'_>]) -> Result<Vec<Plan>> {
        self.look_ahead(inputs, |loaded, run| {
            let trace = stages::advance(loaded, run, true)?;
            Ok(trace.stages().map(|stage| stage.executable.plan.clone()).collect())
        })
    }

    /// Like [`plans_for`](Self::plans_for), with each stage's inputs, so that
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
        self.look_ahead(inputs, |loaded, run| {
            run.watched = Some(Vec::new());
            let trace = stages::advance(loaded, run, true)?;
            run.watch(&trace.last)?;
            Ok(run.watched.take().unwrap_or_default())
        })
    }

    /// Calls `body` with a run that starts from a copy of the state.
    fn look_ahead<T>(
        &self,
        inputs: &[TensorView<'_>],
        body: impl Fn(&Loaded, &mut Run<'_>) -> Result<T>,
    ) -> Result<T> {
        let cache = KvCache::of(&self.network.0.model);
        let states = if cache.is_some() && self.fill.length == 0 {
            Vec::new()
        } else {
            self.state.to_tensors()?
        };
        let mut padding = Padding::new()?;
        let mut inputs = self.network.with_states(inputs.iter().map(Binding::read), &states)?;
        if let Some(cache) = cache.filter(|_| self.fill.length > 0) {
            cache.fill_after(self.fill, &inputs)?;
            let length =
                padding.bind(cache.ports, &mut inputs, [self.fill.length, cache.capacity])?;
            inputs.push(length);
        }
        self.network.retry(|loaded| {
            body(loaded, &mut Run::new(loaded, &inputs, loaded.context(), self.network.next_seed()))
        })
    }

    /// Goes back to the model's first state, with an empty key-value cache.
    pub fn reset(&mut self) {
        *self = self.network.session();
    }
}

/// Where a run puts the model's own outputs.
enum Outputs<'a, 'v> {
    Views(&'a mut [TensorViewMut<'v>]),
    Ports(&'a mut [Output<'v>]),
    Fresh(&'a mut Vec<Tensor>),
}

/// What becomes of the state that a run has written.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Commit,
    Discard,
}
