//! A loaded model.

mod ahead;
mod allocated;
mod compiler;
mod inspect;
mod kv_cache;
mod load;
mod loaded;
mod members;
mod noise;
mod notifier;
mod padded_loop;
mod padding;
mod plan_cache;
mod ports;
mod recording;
mod rows;
mod run;
mod run_options;
mod session;
mod spawn;
mod stages;
mod state;
mod support;
mod traces;
mod turns;
mod updating;
mod values;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use allocated::{Allocated, Buffer};
use compiler::Compiler;
use loaded::Loaded;
use noise::RunSeed;
use notifier::Notifier;
use plan_cache::PlanCache;
pub use ports::{Input, Output};
pub use run::PlannedStage;
use run::Run;
pub use run_options::RunOptions;
pub use session::Session;
pub use spawn::PendingRun;
pub use support::Support;
use tenon_graph::{Tensor, TensorInfo, TensorView, TensorViewMut};
use tenon_import::Port;
use traces::StagePlan;

use crate::backend::with_executor;
use crate::execute::{Binding, Bindings, RunContext};
use crate::profile::Recorder;
use crate::sync::lock;
use crate::{BufferLayout, ProfileEvent, Result, SharedBuffer, SharedMemory};

/// A model that is ready to run. Cheap to clone, and unloaded when the last clone is dropped.
///
/// Any number of threads may run it at once; each gets working memory of its own. It keeps nothing
/// from one run to the next: a model with recurrent state needs a [`Session`].
#[derive(Clone)]
pub struct Network(Arc<load::Shared>);

impl Network {
    /// The inputs, in the model's order.
    ///
    /// ```
    /// # std::env::set_current_dir("../../tests/examples").unwrap();
    /// # let network = tenon::Runtime::new()?.load(tenon::Model::from_file("digits.tflite")?)?;
    /// let input = &network.inputs()[0];
    /// assert_eq!(format!("{}: {input}", input.name), "picture: float32[?, 8, 8, 1]");
    /// assert_eq!(input.quantization, None);
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn inputs(&self) -> &[Port] {
        self.0.model.inputs()
    }

    /// The outputs, in the model's order.
    pub fn outputs(&self) -> &[Port] {
        self.0.model.outputs()
    }

    /// Runs the model, and gives its outputs.
    pub fn run(&self, inputs: &[TensorView<'_>]) -> Result<Vec<Tensor>> {
        self.run_fresh(inputs.iter().map(Binding::read).collect(), RunOptions::new().context())
    }

    /// Runs the model into the caller's buffers. Unless the model has state or shapes that depend
    /// on data, only the first run at each shape allocates.
    ///
    /// ```
    /// # std::env::set_current_dir("../../tests/examples").unwrap();
    /// # let network = tenon::Runtime::new()?.load(tenon::Model::from_file("digits.tflite")?)?;
    /// use tenon::{TensorView, TensorViewMut};
    ///
    /// let (pixels, mut scores) = ([0.0f32; 64], [0.0f32; 10]);
    /// let inputs = [TensorView::from_slice([1, 8, 8, 1], &pixels)?];
    /// network.run_into(&inputs, &mut [TensorViewMut::from_slice([1, 10], &mut scores)?])?;
    /// assert!((scores.iter().sum::<f32>() - 1.0).abs() < 1e-4);
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn run_into(
        &self,
        inputs: &[TensorView<'_>],
        outputs: &mut [TensorViewMut<'_>],
    ) -> Result<()> {
        let (inputs, outputs) =
            (inputs.iter().map(Binding::read), outputs.iter_mut().map(Binding::write));
        self.run_between(inputs, outputs, RunOptions::new().context())
    }

    /// Like [`run_into`](Self::run_into), with registered buffers, a priority or a way to stop.
    pub fn run_with(
        &self,
        inputs: &mut [Input<'_>],
        outputs: &mut [Output<'_>],
        options: &RunOptions,
    ) -> Result<()> {
        let (inputs, outputs) =
            (inputs.iter_mut().map(Input::bind), outputs.iter_mut().map(Output::bind));
        self.run_between(inputs, outputs, options.context())
    }

    /// Runs the model into buffers that `allocate` gives once their shapes are known, which for some
    /// models is only late in the run. It is called once for each output, in any order, with the
    /// output's index.
    ///
    /// ```
    /// # std::env::set_current_dir("../../tests/examples").unwrap();
    /// # let network = tenon::Runtime::new()?.load(tenon::Model::from_file("digits.tflite")?)?;
    /// use tenon::{RunOptions, TensorView, TensorViewMut};
    ///
    /// let (pixels, mut arena) = ([0.0f32; 3 * 64], [0.0f32; 1000]);
    /// let mut free = &mut arena[..];
    /// let inputs = [TensorView::from_slice([3, 8, 8, 1], &pixels)?];
    /// let outputs = network.run_allocating(&inputs, &RunOptions::new(), |_, info| {
    ///     let floats = free.split_off_mut(..info.element_count()).expect("there is room");
    ///     Ok(TensorViewMut::from_slice(info.shape(), floats)?)
    /// })?;
    /// assert_eq!(outputs[0].info().shape(), [3, 10]);
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn run_allocating<'o>(
        &self,
        inputs: &[TensorView<'_>],
        options: &RunOptions,
        mut allocate: impl FnMut(usize, &TensorInfo) -> Result<TensorViewMut<'o>>,
    ) -> Result<Vec<TensorViewMut<'o>>> {
        self.run_asking(inputs.iter().map(Binding::read), options.context(), &mut allocate)
    }

    /// Runs the model, and also gives where the time went.
    pub fn profile(&self, inputs: &[TensorView<'_>]) -> Result<(Vec<Tensor>, Vec<ProfileEvent>)> {
        let (recorder, options) = (Recorder::new(), RunOptions::new());
        let context = RunContext { recorder: Some(&recorder), ..options.context() };
        let outputs = self.run_fresh(inputs.iter().map(Binding::read).collect(), context)?;
        Ok((outputs, recorder.finish()))
    }

    /// The time that has gone into making plans, in the load and in all calls since. If this keeps
    /// growing, more shapes are in use than [are kept](crate::LoadOptions::plan_cache_bytes).
    pub fn planning_time(&self) -> Duration {
        self.last_loaded().map_or(Duration::ZERO, |loaded| *lock(&loaded.planning_time))
    }

    /// Registers memory that holds a tensor, for use in many runs. Each backend that can import it
    /// does so now.
    pub fn register(
        &self,
        info: TensorInfo,
        memory: SharedMemory,
        layout: &BufferLayout,
    ) -> Result<SharedBuffer> {
        let loaded = self.loaded()?;
        let members = loaded.compiler.members.iter();
        let backends = members.filter_map(|member| member.network.as_ref().ok());
        SharedBuffer::new(loaded.clone(), backends, info, memory, layout)
    }

    /// Gives back the working memory that no run is using, the backends' too. The next run takes
    /// it again.
    pub fn release_memory(&self) {
        self.0.padded_loop.release();
        if let Some(loaded) = self.last_loaded() {
            loaded.values.release();
            loaded.compiler.memory.release();
        }
    }

    fn with_states<'a>(
        &self,
        inputs: impl IntoIterator<Item = Binding<'a>>,
        states: &'a [Tensor],
    ) -> Result<Bindings<'a>> {
        let mut inputs = Bindings::from_iter(inputs);
        ports::check_inputs(self.inputs(), inputs.iter().map(Binding::info))?;
        inputs.extend(states.iter().map(Binding::read_tensor));
        Ok(inputs)
    }

    /// One whole run. `finish` runs the last stage, once the shapes of its outputs are known.
    fn drive<T>(
        &self,
        inputs: &[Binding<'_>],
        context: RunContext<'_>,
        mut finish: impl FnMut(&Run<'_>, &StagePlan) -> Result<T>,
    ) -> Result<T> {
        self.attempt(inputs, context, |loaded, run| {
            let trace = stages::advance(loaded, run, false)?;
            finish(run, &trace.last)
        })
    }

    /// Calls `body` with a new run, and again whenever a backend was lost meanwhile.
    fn attempt<T>(
        &self,
        inputs: &[Binding<'_>],
        context: RunContext<'_>,
        mut body: impl FnMut(&Arc<Loaded>, &mut Run<'_>) -> Result<T>,
    ) -> Result<T> {
        let seed = RunSeed { run: self.0.runs.fetch_add(1, Ordering::Relaxed), ..self.next_seed() };
        with_executor(context.executor, || {
            self.retry_run(|loaded| body(loaded, &mut Run::new(loaded, inputs, context, seed)))
        })
    }

    /// That of the next run. Looking at that run's plans does not move a seeded sequence on.
    fn next_seed(&self) -> RunSeed {
        RunSeed { seed: self.0.options.seed, run: self.0.runs.load(Ordering::Relaxed) }
    }

    /// From the first state, into new tensors.
    fn run_fresh<'a>(
        &'a self,
        inputs: Bindings<'a>,
        context: RunContext<'_>,
    ) -> Result<Vec<Tensor>> {
        self.run_asking(inputs.iter().copied(), context, &mut |_, info| {
            Ok(Tensor::zeros(info.clone())?)
        })
    }

    /// From the first state, into what `allocate` gives.
    fn run_asking<'a, T: Buffer>(
        &'a self,
        inputs: impl Iterator<Item = Binding<'a>>,
        context: RunContext<'_>,
        allocate: &mut dyn FnMut(usize, &TensorInfo) -> Result<T>,
    ) -> Result<Vec<T>> {
        let inputs = self.with_states(inputs, self.0.model.states())?;
        let mut outputs = Allocated::new(self.outputs(), allocate);
        self.run_padded_or(&inputs, context, &mut outputs, |outputs| {
            self.drive(&inputs, context, |run, last| {
                outputs.request_rest(last)?;
                let bound = outputs.buffers().iter_mut().flatten().map(T::bind);
                self.run_last_stage(run, last, &Bindings::from_iter(bound)).map(drop)
            })
        })?;
        Ok(outputs.finish())
    }

    /// From the first state, into the caller's buffers.
    fn run_between<'a>(
        &'a self,
        inputs: impl Iterator<Item = Binding<'a>>,
        outputs: impl Iterator<Item = Binding<'a>>,
        context: RunContext<'_>,
    ) -> Result<()> {
        let inputs = self.with_states(inputs, self.0.model.states())?;
        let outputs: Bindings<'_> = outputs.collect();
        ports::check_count("output", self.outputs(), outputs.len())?;
        self.drive(&inputs, context, |run, last| self.run_last_stage(run, last, &outputs).map(drop))
    }

    /// Returns the next states for which `outputs` has no buffers.
    fn run_last_stage(
        &self,
        run: &Run<'_>,
        last: &StagePlan,
        outputs: &[Binding<'_>],
    ) -> Result<Vec<Tensor>> {
        ports::check_outputs(self.outputs(), last.executable.graph(), outputs)?;
        run.run_into(last, outputs)
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Network").field(&self.0.model).finish()
    }
}
