//! A loaded model.

mod ahead;
mod compiler;
mod contexts;
mod inspect;
mod ports;
mod run_options;
mod scheduler;
mod session;
mod spawn;
mod stages;
mod taps;
mod traces;

use std::fmt;
use std::sync::Arc;

use compiler::Compiler;
use contexts::Contexts;
pub use ports::{Input, Output};
pub use run_options::{Priority, RunOptions};
pub(crate) use scheduler::Scheduler;
pub use session::Session;
pub use spawn::PendingRun;
use stages::Progress;
use tenon_graph::{Shape, Tensor, TensorInfo, TensorView, TensorViewMut};
use tenon_import::{Model, Port};
use traces::Traces;

use crate::contain::contain;
use crate::execute::{Binding, Bindings, Conduct};
use crate::profile::Recorder;
use crate::{
    BufferLayout, Error, LoadOptions, ProfileEvent, Result, Runtime, SharedBuffer, SharedMemory,
};

/// A model that is ready to run. Cheap to clone, and unloaded when the last clone is dropped.
///
/// Any number of threads may run it at once; each gets working memory of its own. It keeps nothing
/// from one run to the next: a model with recurrent state needs a [`Session`].
#[derive(Clone)]
pub struct Network(Arc<Loaded>);

/// The fields are dropped in this order, which is the reverse of how they depend on each other.
struct Loaded {
    traces: Traces,
    compiler: Compiler,
    contexts: Contexts,
    model: Model,
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.contexts.before_unload();
    }
}

impl Network {
    pub(crate) fn load(runtime: &Runtime, model: Model, options: &LoadOptions) -> Result<Self> {
        Self::open(runtime, model, options, |network| match &options.compiled {
            Some(file) => network.adopt_compiled(file),
            None => match network.plan() {
                Err(Error::ShapesUnknown(_)) => Ok(()),
                planned => planned.map(drop),
            },
        })
    }

    /// Does `work` between the backends' two load hooks.
    fn open(
        runtime: &Runtime,
        model: Model,
        options: &LoadOptions,
        work: impl FnOnce(&Self) -> Result<()>,
    ) -> Result<Self> {
        let mut contexts = Contexts::new(runtime.new_network_id());
        let compiler = Compiler::new(runtime, options, &mut contexts)?;
        let traces = Traces::new(options.plan_cache_size);
        let network = Self(Arc::new(Loaded { traces, compiler, contexts, model }));
        contain(|| work(&network))?;
        network.0.contexts.after_load();
        Ok(network)
    }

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
        self.run_fresh(inputs.iter().map(Binding::read).collect(), RunOptions::new().conduct())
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
        let states = self.0.model.states();
        self.run_between(inputs, outputs, states, &mut states.to_vec(), RunOptions::new().conduct())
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
        let states = self.0.model.states();
        self.run_between(inputs, outputs, states, &mut states.to_vec(), options.conduct())
    }

    /// Runs the model, and also gives where the time went.
    pub fn profile(&self, inputs: &[TensorView<'_>]) -> Result<(Vec<Tensor>, Vec<ProfileEvent>)> {
        let (recorder, options) = (Recorder::new(), RunOptions::new());
        let conduct = Conduct { recorder: Some(&recorder), ..options.conduct() };
        let outputs = self.run_fresh(inputs.iter().map(Binding::read).collect(), conduct)?;
        Ok((outputs, recorder.finish()))
    }

    /// Registers memory that holds a tensor, for use in many runs. Each backend that can import it
    /// does so now.
    pub fn register(
        &self,
        info: TensorInfo,
        memory: SharedMemory,
        layout: &BufferLayout,
    ) -> Result<SharedBuffer> {
        let backends =
            self.0.compiler.members.iter().filter_map(|member| member.network.as_ref().ok());
        SharedBuffer::new(self, backends, info, memory, layout)
    }

    /// Gives back the working memory that no run is using, the backends' too. The next run takes
    /// it again.
    pub fn release_memory(&self) {
        for trace in self.0.traces.all() {
            trace.stages().for_each(|stage| stage.executable.release_memory());
        }
    }

    fn load_shapes(&self) -> Result<Vec<Shape>> {
        let default = |port: &Port| {
            let open =
                || format!("the input `{}` is {port}, with no default shape; give one", port.name);
            port.default_shape().ok_or_else(|| Error::ShapesUnknown(open()))
        };
        self.0
            .compiler
            .options
            .input_shapes
            .clone()
            .map_or_else(|| self.inputs().iter().map(default).collect(), Ok)
    }

    /// What the model is specialized for: its inputs at these shapes, then its states.
    fn input_infos(&self, shapes: &[impl AsRef<[usize]>]) -> Result<Vec<TensorInfo>> {
        ports::check_count("input", self.inputs(), shapes.len())?;
        let mut infos: Vec<_> = self
            .inputs()
            .iter()
            .zip(shapes)
            .map(|(port, shape)| port.info(shape.as_ref()))
            .collect();
        ports::check_inputs(self.inputs(), infos.iter())?;
        infos.extend(self.0.model.states().iter().map(|state| state.info().clone()));
        Ok(infos)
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
        conduct: Conduct<'_>,
        finish: impl FnOnce(&Progress) -> Result<T>,
    ) -> Result<T> {
        let result = contain(|| finish(&stages::advance(&self.0, inputs, conduct, false)?));
        self.0.contexts.after_run(result.is_ok());
        result
    }

    /// From the first state, into new tensors.
    fn run_fresh<'a>(&'a self, inputs: Bindings<'a>, conduct: Conduct<'_>) -> Result<Vec<Tensor>> {
        let mut outputs =
            self.run_allocating(&self.with_states(inputs, self.0.model.states())?, conduct)?;
        outputs.truncate(self.outputs().len());
        Ok(outputs)
    }

    /// Gives the outputs and then the next states.
    fn run_allocating(&self, inputs: &[Binding<'_>], conduct: Conduct<'_>) -> Result<Vec<Tensor>> {
        self.drive(inputs, conduct, |progress| {
            progress.values.run_allocating(&progress.trace.last, inputs, conduct)
        })
    }

    /// From one state to the next, into the caller's buffers.
    fn run_between<'a>(
        &self,
        inputs: impl Iterator<Item = Binding<'a>>,
        outputs: impl Iterator<Item = Binding<'a>>,
        states: &'a [Tensor],
        next_states: &'a mut [Tensor],
        conduct: Conduct<'_>,
    ) -> Result<()> {
        let inputs = self.with_states(inputs, states)?;
        let mut outputs: Bindings<'_> = outputs.collect();
        ports::check_count("output", self.outputs(), outputs.len())?;
        outputs.extend(next_states.iter_mut().map(Binding::write_tensor));
        self.drive(&inputs, conduct, |Progress { trace, values }| {
            ports::check_outputs(self.outputs(), trace.last.executable.graph(), &outputs)?;
            values.run(&trace.last, &inputs, &outputs, conduct)
        })
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Network").field(&self.0.model).finish()
    }
}
