//! Loads a model, and loads it again when a backend is lost.
//!
//! Workloads keep nothing between runs, and state is committed only on success. So whatever was
//! under way is simply done again, on a new load of the model with the backends that there are now.
//! Only a session whose state was on the lost device cannot go on.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use tenon_import::Model;

use super::padded_loop::PaddedLoop;
use super::{Loaded, Network};
use crate::contain::contain;
use crate::sync::lock;
use crate::{Error, LoadOptions, Result, Runtime, interrupt, placement_file};

impl Runtime {
    /// Loads a [`Model`] or a [`Graph`](tenon_graph::Graph) on the default backends.
    pub fn load(&self, model: impl Into<Model>) -> Result<Network> {
        self.load_with(model, &LoadOptions::new())
    }

    /// Loads a [`Model`] or a [`Graph`](tenon_graph::Graph). If its input shapes are known, it is compiled for them.
    pub fn load_with(&self, model: impl Into<Model>, options: &LoadOptions) -> Result<Network> {
        if self.0.compile_only {
            return Err(Error::Setting("this runtime was built only to compile".into()));
        }
        let model = model.into();
        let options = self.open_compiled(&model, options)?;
        let options = placement_file::resolve(self, &model, &options)?;
        Network::open(self, model, &options, Loaded::make_ready)
    }
}

/// What the clones of a network share.
pub(super) struct Shared {
    /// Empty only after a failure to load again.
    loaded: Mutex<Option<Arc<Loaded>>>,
    pub model: Model,
    pub options: LoadOptions,
    pub runtime: Runtime,
    /// How many runs have begun, which numbers the draws of seeded noise.
    pub runs: AtomicU64,
    pub padded_loop: PaddedLoop,
}

impl Network {
    /// Does `work` between the backends' two load hooks.
    pub(super) fn open(
        runtime: &Runtime,
        model: Model,
        options: &LoadOptions,
        mut work: impl FnMut(&Loaded) -> Result<()>,
    ) -> Result<Self> {
        let loaded = loop {
            let loaded = contain(|| Loaded::begin(runtime, &model, options))?;
            let result = contain(|| work(&loaded)).inspect(|()| loaded.end_load());
            if let Some(result) = loaded.compiler.members.unless_lost(result) {
                break result.map(|()| loaded)?;
            }
        };
        // A loss discards every prepared plan, so the run that meets it must be allowed to compile.
        let options = options.clone().compile_in_runs(true);
        let (loaded, runtime) = (Mutex::new(Some(Arc::new(loaded))), runtime.clone());
        let (runs, padded_loop) = Default::default();
        Ok(Self(Arc::new(Shared { loaded, model, options, runtime, runs, padded_loop })))
    }

    /// Does `work`, and again whenever a backend was lost meanwhile. Each turn uses up a backend
    /// or one of its restarts.
    pub(super) fn retry<T>(&self, mut work: impl FnMut(&Loaded) -> Result<T>) -> Result<T> {
        loop {
            let loaded = self.loaded()?;
            if let Some(result) = loaded.compiler.members.unless_lost(contain(|| work(&loaded))) {
                return result;
            }
        }
    }

    /// Like [`retry`](Self::retry) for a run, whose outputs stand even if a backend is lost
    /// just after it.
    pub(super) fn retry_run<T>(&self, mut run: impl FnMut(&Arc<Loaded>) -> Result<T>) -> Result<T> {
        loop {
            let loaded = self.loaded()?;
            let result = contain(|| run(&loaded));
            loaded.notifier.after_run(result.is_ok());
            let model = &self.0.model;
            if result.is_ok() && model.states().is_empty() && model.kv_cache().is_none() {
                return result;
            }
            if result.is_ok() {
                // The caller of an interrupted run counts on the state not having moved on.
                return interrupt::check_before_commit().and(result);
            }
            if let Some(result) = loaded.compiler.members.unless_lost(result) {
                return result;
            }
        }
    }

    /// The load to use now.
    pub(super) fn loaded(&self) -> Result<Arc<Loaded>> {
        let Shared { loaded, model, options, runtime, .. } = &*self.0;
        let mut current = lock(loaded);
        if let Some(loaded) =
            current.as_ref().filter(|loaded| loaded.compiler.members.check_intact().is_ok())
        {
            return Ok(loaded.clone());
        }
        // The old one goes first, so that the other devices need no room for both.
        *current = None;
        let loaded = contain(|| Loaded::begin(runtime, model, options))?;
        if let Some(file) = &options.compiled {
            // If the file no longer serves, the run that follows places and compiles the model.
            let adopted = contain(|| loaded.adopt_compiled(file));
            adopted.or_else(|error| if model.is_compiled() { Err(error) } else { Ok(()) })?;
            interrupt::check()?;
        }
        loaded.end_load();
        Ok(current.insert(Arc::new(loaded)).clone())
    }

    /// The load as it is, even if one of its backends is lost.
    pub(super) fn last_loaded(&self) -> Option<Arc<Loaded>> {
        lock(&self.0.loaded).clone()
    }
}
