//! What a network has planned.

use std::collections::HashSet;

use tenon_graph::{TensorInfo, TensorView};

use super::{Network, Run, stages};
use crate::execute::Binding;
use crate::{Fallback, Plan, Result};

impl Network {
    /// The plan for the shapes that the network was loaded with. For a model with a rolled
    /// loop, it is that of the last stage, and [`plans`](Self::plans) gives the others too.
    ///
    /// ```
    /// # std::env::set_current_dir("../../tests/examples").unwrap();
    /// # let network = tenon::Runtime::new()?.load(tenon::Model::from_file("digits.tflite")?)?;
    /// let plan = network.plan()?;
    /// for (layer, placement) in plan.graph().layers().iter().zip(plan.layers()) {
    ///     println!("{} runs on {}", layer.name, placement.backend);
    /// }
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn plan(&self) -> Result<Plan> {
        self.retry(|loaded| loaded.prepare(&loaded.load_shapes()?))
    }

    /// Like [`plan`](Self::plan), with a plan for each stage: what comes before a rolled loop, its
    /// body, and what follows.
    pub fn plans(&self) -> Result<Vec<Plan>> {
        self.plans_at(&self.retry(|loaded| loaded.load_shapes())?)
    }

    /// Like [`plans`](Self::plans), for these input shapes.
    pub fn plans_at(&self, shapes: &[impl AsRef<[usize]>]) -> Result<Vec<Plan>> {
        self.retry(|loaded| {
            let trace = stages::prepare(loaded, &loaded.input_infos(shapes)?, true)?;
            Ok(trace.stages().map(|stage| stage.executable.plan.clone()).collect())
        })
    }

    /// Compiles for these input shapes now, and keeps the plan for as long as the network lives.
    pub fn prepare(&self, shapes: &[impl AsRef<[usize]>]) -> Result<Plan> {
        self.retry(|loaded| loaded.prepare(shapes))
    }

    /// What [`run_into`](Self::run_into) needs as outputs at these input shapes. It compiles for
    /// them, and the plan is cached like that of a run.
    ///
    /// ```
    /// # std::env::set_current_dir("../../tests/examples").unwrap();
    /// # let network = tenon::Runtime::new()?.load(tenon::Model::from_file("digits.tflite")?)?;
    /// assert_eq!(network.output_infos(&[[5, 8, 8, 1]])?[0].shape(), [5, 10]);
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn output_infos(&self, shapes: &[impl AsRef<[usize]>]) -> Result<Vec<TensorInfo>> {
        let plan = self.retry(|loaded| {
            let trace = stages::prepare(loaded, &loaded.input_infos(shapes)?, false)?;
            Ok(trace.last.executable.plan.clone())
        })?;
        let graph = plan.graph();
        let outputs = graph.outputs().iter().take(self.outputs().len());
        Ok(outputs.map(|&id| graph.info(id).clone()).collect())
    }

    /// Like [`prepare`](Self::prepare), also for a model whose shapes or branches depend on data.
    /// Gives a plan for each stage that these inputs pass through, and runs all but the last.
    pub fn plans_for(&self, inputs: &[TensorView<'_>]) -> Result<Vec<Plan>> {
        let inputs = self.with_states(inputs.iter().map(Binding::read), self.0.model.states())?;
        self.retry(|loaded| {
            let mut run = Run::new(loaded, &inputs, loaded.context(), self.next_seed());
            let trace = stages::advance(loaded, &mut run, true)?;
            Ok(trace.stages().map(|stage| stage.executable.plan.clone()).collect())
        })
    }

    /// The ids of the backends that it may give layers to, whichever option has named them.
    #[doc(hidden)]
    pub fn backend_ids(&self) -> Vec<String> {
        let loaded = self.last_loaded();
        let members = loaded.iter().flat_map(|loaded| loaded.compiler.members.iter());
        members.map(|member| member.backend.id.to_string()).collect()
    }

    /// The layers that have [fallen back](Fallback) in any plan that the network holds, once for each
    /// name and kind. A model that could not be compiled at its load has no plan before its first run.
    ///
    /// ```
    /// # std::env::set_current_dir("../../tests/examples").unwrap();
    /// # let (runtime, model) = (tenon::Runtime::new()?, tenon::Model::from_file("digits.tflite")?);
    /// let network = runtime.load_with(model, &tenon::LoadOptions::new().backends(["CpuRef"]))?;
    /// for layer in network.fallbacks() {
    ///     println!("slow: {layer}");
    /// }
    /// assert_eq!(network.fallbacks()[0].kind, "Conv2d");
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn fallbacks(&self) -> Vec<Fallback> {
        let (loaded, mut seen) = (self.last_loaded(), HashSet::new());
        let traces = loaded.as_ref().map(|loaded| loaded.traces.all()).unwrap_or_default();
        let stages = traces.iter().flat_map(|trace| trace.stages());
        stages
            .flat_map(|stage| stage.executable.plan.fallbacks())
            .filter(|layer| seen.insert((layer.name.clone(), layer.kind.clone())))
            .collect()
    }
}
