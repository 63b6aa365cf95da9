//! A compilation: a model that is loaded on some devices.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tenon::{Network, Priority};

use crate::caching::Cache;
use crate::device::Device;
use crate::error::{Error, Result, bail, ensure};
use crate::memory::Imports;
use crate::model::{Graph, OperandType};
use crate::setup::Setup;
use crate::{lock, support};

/// A cache line, which also suits the widest vectors.
const LEAST_ALIGNMENT: u32 = 64;

pub struct Compilation(Mutex<State>);

enum State {
    Building(Request),
    Finished(Arc<Compiled>),
    Failed,
}

pub struct Request {
    graph: Arc<Graph>,
    /// `None` if the choice is Tenon's.
    devices: Option<Vec<&'static Device>>,
    pub priority: Priority,
    pub cache: Option<Cache>,
    timeout: Option<Duration>,
}

pub struct Compiled {
    pub graph: Arc<Graph>,
    pub network: Network,
    pub priority: Priority,
    /// At which every backend can use a buffer in place.
    pub alignment: u32,
    /// `None` unless a backend can import memory.
    pub imports: Option<Arc<Imports>>,
    has_one_device: bool,
}

/// Which of a model's lists an index is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Input,
    Output,
}

impl Compilation {
    pub fn new(graph: Arc<Graph>, devices: Option<Vec<&'static Device>>) -> Self {
        let request =
            Request { graph, devices, priority: Priority::Normal, cache: None, timeout: None };
        Self(Mutex::new(State::Building(request)))
    }

    pub fn edit(&self, change: impl FnOnce(&mut Request) -> Result) -> Result {
        change(lock(&self.0).request()?)
    }

    pub fn finish(&self) -> Result {
        let mut state = lock(&self.0);
        let compiled = state.request()?.compile_in_time().map(Arc::new);
        *state = compiled.clone().map_or(State::Failed, State::Finished);
        compiled.map(drop)
    }

    pub fn finished(&self) -> Result<Arc<Compiled>> {
        match &*lock(&self.0) {
            State::Finished(compiled) => Ok(compiled.clone()),
            State::Building(_) => bail!(BadState, "call ANeuralNetworksCompilation_finish first"),
            State::Failed => bail!(BadState, "the compilation has failed"),
        }
    }
}

impl State {
    fn request(&mut self) -> Result<&mut Request> {
        match self {
            Self::Building(request) => Ok(request),
            _ => bail!(BadState, "ANeuralNetworksCompilation_finish has been called already"),
        }
    }
}

/// The API has timeouts and durations only for a compilation that names one device.
fn check_one_device(has_one_device: bool) -> Result {
    ensure!(
        has_one_device,
        "this needs ANeuralNetworksCompilation_createForDevices with one device"
    );
    Ok(())
}

/// The time at which a timeout that begins now ends, if it ever does.
pub fn deadline(timeout: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(timeout?)
}

impl Request {
    fn has_one_device(&self) -> bool {
        self.devices.as_ref().is_some_and(|devices| devices.len() == 1)
    }

    pub fn set_timeout(&mut self, timeout: Option<Duration>) -> Result {
        check_one_device(self.has_one_device()).map(|()| self.timeout = timeout)
    }

    fn compile_in_time(&self) -> Result<Compiled> {
        let Some(deadline) = deadline(self.timeout) else { return self.compile() };
        let is_late = || Instant::now() >= deadline;
        let compiled = tenon::interruptible(&is_late, || self.compile());
        if is_late() { Err(Error::missed_deadline()) } else { compiled }
    }

    fn compile(&self) -> Result<Compiled> {
        let setup @ Setup { runtime, .. } = Setup::get()?;
        let (options, ids) = match &self.devices {
            Some(devices) => {
                (support::load_options(devices)?, devices.iter().map(|it| it.id.clone()).collect())
            }
            None => (setup.load.clone(), setup.default_backends()),
        };
        let model = self.graph.translate()?.with_limits(setup.limits);
        let network = match &self.cache {
            Some(cache) => cache.load(runtime, model, options),
            None => runtime.load_with(model, &options),
        }?;
        // A load that lacks shapes or data has asked no backend.
        if let Some(devices) = self.devices.as_ref().filter(|_| network.plan().is_err()) {
            let refusals = support::refusals(&self.graph, devices)?;
            if let Some(refusal) = support::first_refusal(&self.graph, refusals) {
                bail!("the devices do not take {refusal}");
            }
        }
        let backends = || ids.iter().flat_map(|id| runtime.backend(id)).map(|it| &it.capabilities);
        let imports = backends().any(|it| it.imports.file_descriptor || it.imports.host_pointer);
        Ok(Compiled {
            graph: self.graph.clone(),
            network,
            priority: self.priority,
            alignment: backends().map(|it| it.alignment).fold(LEAST_ALIGNMENT, u32::max),
            imports: imports.then(Arc::default),
            has_one_device: self.has_one_device(),
        })
    }
}

impl Compiled {
    pub fn check_one_device(&self) -> Result {
        check_one_device(self.has_one_device)
    }

    /// The type of one of the model's inputs or outputs.
    pub fn port(&self, side: Side, index: usize) -> Result<&OperandType> {
        let ports = if side == Side::Input { &self.graph.inputs } else { &self.graph.outputs };
        match ports.get(index) {
            Some(&operand) => Ok(self.graph.declared(operand)),
            None => bail!("there is no {side} {} among {}", index as i32, ports.len()),
        }
    }
}

impl std::fmt::Display for Side {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(if *self == Self::Input { "input" } else { "output" })
    }
}
