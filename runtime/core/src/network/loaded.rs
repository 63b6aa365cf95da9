//! A model as it is loaded on one set of backend instances.

use std::sync::Mutex;
use std::time::Duration;

use tenon_graph::{Shape, TensorInfo};
use tenon_import::{Dimension, Model, Port};

use super::kv_cache::KvCache;
use super::values::ValuePool;
use super::{Compiler, Notifier, PlanCache, ports, stages};
use crate::budget::Budget;
use crate::cancel::Stop;
use crate::execute::RunContext;
use crate::memory::Meter;
use crate::{Error, LoadOptions, Plan, Result, Runtime};

/// The fields are dropped in this order, which is the reverse of how they depend on each other.
pub(super) struct Loaded {
    pub traces: PlanCache,
    pub compiler: Compiler,
    pub notifier: Notifier,
    pub model: Model,
    pub planning_time: Mutex<Duration>,
    pub values: ValuePool,
    packed: Meter,
}

impl Loaded {
    /// Tells the backends that a load begins.
    pub fn begin(runtime: &Runtime, model: &Model, options: &LoadOptions) -> Result<Self> {
        let mut notifier = Notifier::new(runtime.new_network_id());
        let compiler = Compiler::new(runtime, model, options, &mut notifier)?;
        let traces = PlanCache::new(options.plan_cache);
        let (planning_time, values, packed) = Default::default();
        Ok(Self { traces, compiler, notifier, model: model.clone(), planning_time, values, packed })
    }

    /// Tells the backends that the load has succeeded.
    pub fn end_load(&self) {
        self.compiler.steering.end_load();
        self.notifier.after_load();
    }

    /// Compiles for the shapes of the load, if they are known.
    pub fn make_ready(&self) -> Result<()> {
        let Compiler { options, members, .. } = &self.compiler;
        KvCache::of(&self.model).map_or(Ok(()), |cache| cache.check(self))?;
        if self.model.is_compiled() {
            self.input_infos(&self.load_shapes()?)?;
        }
        // A compiled file fixes the placement, and may need the backend that is lost.
        let may_fall_back = || !members.is_complete() && !self.model.is_compiled();
        let adopted = options.compiled.as_ref().map(|file| self.adopt_compiled(file));
        match adopted.filter(|adopted| adopted.is_ok() || !may_fall_back()) {
            Some(adopted) => adopted,
            None => match self.load_shapes().and_then(|shapes| self.prepare(&shapes)) {
                Err(Error::ShapesUnknown(_)) => Ok(()),
                planned => planned.map(drop),
            },
        }
    }

    pub fn prepare(&self, shapes: &[impl AsRef<[usize]>]) -> Result<Plan> {
        let infos = self.input_infos(shapes)?;
        let trace = stages::prepare(self, &infos, true)?;
        if let Some(cache) = KvCache::of(&self.model) {
            let graph = trace.last.executable.graph();
            let outputs = Vec::from_iter(graph.outputs().iter().map(|&id| graph.info(id).clone()));
            cache.prepare(self, &infos, &outputs)?;
        }
        let is_fixed = |port: &Port| {
            port.dimensions
                .as_ref()
                .is_some_and(|axes| axes.iter().all(|axis| matches!(axis, Dimension::Fixed(_))))
        };
        if self.model.inputs().iter().all(is_fixed) {
            self.compiler.forget_folded();
        }
        Ok(trace.last.executable.plan.clone())
    }

    pub fn budget<'a>(&'a self, stop: &'a Stop) -> Budget<'a> {
        Budget::new(&self.model, &self.packed, stop)
    }

    /// For the stages that are run in order to plan.
    pub fn context(&self) -> RunContext<'_> {
        RunContext {
            stop: &self.compiler.options.stop,
            priority: 0,
            recorder: None,
            executor: None,
        }
    }

    pub fn load_shapes(&self) -> Result<Vec<Shape>> {
        let default = |port: &Port| {
            let open =
                || format!("the input `{}` is {port}, with no default shape; give one", port.name);
            port.default_shape().map(Into::into).ok_or_else(|| Error::ShapesUnknown(open()))
        };
        let given = self.compiler.options.input_shapes.clone();
        given.map_or_else(|| self.model.inputs().iter().map(default).collect(), Ok)
    }

    /// What the model is specialized for: its inputs at these shapes, then its states.
    pub fn input_infos(&self, shapes: &[impl AsRef<[usize]>]) -> Result<Vec<TensorInfo>> {
        let inputs = self.model.inputs();
        ports::check_count("input", inputs, shapes.len())?;
        let mut infos: Vec<_> =
            inputs.iter().zip(shapes).map(|(port, shape)| port.info(shape.as_ref())).collect();
        ports::check_inputs(inputs, infos.iter())?;
        infos.extend(self.model.states().iter().map(|state| state.info().clone()));
        Ok(infos)
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        self.notifier.before_unload();
        self.compiler.memory.release();
    }
}
