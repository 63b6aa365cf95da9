//! One runtime's instance of a backend.

use std::sync::{Arc, Mutex};

use tenon_abi::{
    self as abi, TenonCapabilities, TenonOptionValue, TenonPlugin, TenonSetup, TenonTensor,
    TenonTensorSink, Void,
};
use tenon_graph::{Graph, TensorInfo};
use tenon_plugin::__private::wire::{self, EncodedGraph};
use tenon_plugin::{Capabilities, Error, ErrorKind};

use super::call::Caller;
use super::limits::{Budget, RunPermits};
use super::loss::{Health, HelperProcess};
use super::services::Services;
use super::{BackendDescription, Object, OptionDescription, Origin, Outcome, PluginTable, Pool};
use super::{declares, options, required};
use crate::memory::Allocator;
use crate::sync::lock;

/// What the host gives an instance.
pub(crate) struct Environment {
    pub pool: Arc<Pool>,
    pub allocator: Arc<dyn Allocator>,
    pub options: Vec<OptionDescription>,
    pub compile_only: bool,
}

pub(crate) struct Backend {
    /// What the plugin says of itself.
    pub description: BackendDescription,
    /// What the host may rely on. For an isolated plugin these are its proxy's.
    capabilities: Capabilities,
    pub id: Arc<str>,
    pub permits: RunPermits,
    pub budget: Budget,
    pub(super) object: Object,
    pub(super) caller: Caller,
    pub(super) health: Health,
    table: PluginTable,
    services: Arc<Services>,
}

impl Backend {
    /// The error is the reason why the backend cannot be used.
    pub fn create(
        table: PluginTable,
        origin: Origin,
        environment: Environment,
    ) -> Result<Self, String> {
        let Environment { pool, allocator, mut options, compile_only } = environment;
        let (id, block) = (Arc::<str>::from(&*table.id), table.raw.instance);
        let single_threaded = block.flags & abi::TENON_PLUGIN_SINGLE_THREADED != 0;
        let mut caller = Caller::new(&id, single_threaded)
            .map_err(|error| format!("it needs a thread: {error}"))?;
        let services = Services::new(id.clone(), pool, allocator);
        let object = instantiate(&table, &caller, &services, &options, compile_only)?;
        let capabilities = describe(&table, &caller, object);
        super::options::mark_run_time(&mut options, &capabilities);
        // One with a thread of its own is never called in a forked child anyway.
        if has_driver(&capabilities) && !single_threaded {
            caller.keep_device_to_this_process();
        }
        let backend = Self {
            permits: RunPermits::new(capabilities.concurrent_runs),
            budget: Budget::new(capabilities.memory_budget),
            description: BackendDescription {
                id: table.id.clone(),
                // SAFETY: the table is valid, so this is null or text.
                version: unsafe { wire::string(table.raw.core.version) },
                origin,
                level: table.level,
                priority: block.priority,
                only_when_named: block.flags & abi::TENON_PLUGIN_ONLY_WHEN_NAMED != 0,
                single_threaded,
                layout_checked: table.layout_checked,
                isolated: false,
                options,
                capabilities: capabilities.clone(),
            },
            capabilities,
            health: Health::default(),
            id,
            object,
            caller,
            table,
            services,
        };
        backend.table.check_capabilities(backend.capabilities())?;
        min_subgraph_size(backend.capabilities()).map(|_| backend)
    }

    /// Makes this proxy stand for the plugin in `process`.
    pub fn set_process(&mut self, process: Arc<dyn HelperProcess>) {
        self.health.process = Some(process);
    }

    pub(super) fn table(&self) -> &TenonPlugin {
        &self.table.raw
    }

    pub fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    /// The fewest layers that the backend declares worth a hand-over.
    pub fn min_subgraph_size(&self) -> Option<usize> {
        min_subgraph_size(&self.capabilities).ok()?
    }

    pub fn allocator(&self) -> &Arc<dyn Allocator> {
        &self.services.allocator
    }

    /// Fails in a forked child, if the backend's device has stayed with the parent.
    pub fn check_device(&self) -> Outcome {
        self.caller.check_device()
    }

    /// What users see of one of this backend's errors.
    pub fn error(&self, cause: Error) -> crate::Error {
        match cause.kind() {
            ErrorKind::Cancelled => crate::Error::Cancelled,
            _ => crate::Error::Backend { backend: self.id.to_string(), cause },
        }
    }

    /// Keeps from the backend whatever is newer than it, which it might misread or ignore.
    pub fn check_level(&self, graph: &Graph) -> Outcome {
        wire::check_level(graph, self.description.level)
    }

    pub(super) fn encode<'a>(&self, graph: &'a Graph) -> Outcome<EncodedGraph<'a>> {
        if self.capabilities.loads_constants {
            return EncodedGraph::deferring(graph, self.description.level);
        }
        EncodedGraph::new(graph, self.description.level)
    }

    /// Whether the backend runs the one layer in `graph`.
    pub fn supports(&self, graph: &Graph) -> Outcome {
        let (supports, encoded) = (required(self.table().core.supports)?, self.encode(graph)?);
        // SAFETY: the graph outlives the call.
        self.caller.ask(|message| unsafe { supports(self.object.0, &encoded.raw(), message) })
    }

    /// The outputs of the one custom layer in `graph`.
    pub fn custom_outputs(&self, graph: &Graph) -> Outcome<Vec<TensorInfo>> {
        type Pushed = Mutex<Vec<tenon_graph::Result<TensorInfo>>>;

        unsafe extern "C" fn push(context: *mut Void, tensor: *const TenonTensor) {
            // SAFETY: the context is the list below, and the contract makes the tensor valid.
            unsafe { lock(&*context.cast::<Pushed>()).push(wire::decode_info(&*tensor)) };
        }

        let (infer, encoded) = (required(self.table().compiler.infer_custom)?, self.encode(graph)?);
        let pushed = Pushed::default();
        let sink = TenonTensorSink { context: std::ptr::from_ref(&pushed).cast_mut().cast(), push };
        self.caller.ask(|message| {
            // SAFETY: the graph and the sink outlive the call.
            unsafe { infer(self.object.0, &encoded.raw(), &sink, message) }
        })?;
        let outputs = lock(&pushed).drain(..).collect::<Result<_, _>>();
        Ok(outputs?)
    }

    /// Tells the backend's context of one of `TENON_EVENT_*`.
    pub fn notify(&self, event: u32, network: u64, succeeded: bool) -> Outcome {
        let notify = self.table().network.notify.filter(|_| self.check_device().is_ok());
        let Some(notify) = notify else { return Ok(()) };
        let outcome = if succeeded { abi::TENON_OK } else { abi::TENON_FAILED };
        // SAFETY: the instance is alive.
        self.caller
            .try_call(|message| unsafe { notify(self.object.0, event, network, outcome, message) })
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        if let Some(destroy) = self.table().instance.destroy {
            // SAFETY: everything that the instance made holds an `Arc` of it, and so is gone.
            self.caller.call(|| unsafe { destroy(self.object.0) });
        }
    }
}

/// Whether a backend has a device, and does not say that it copes with a fork by itself.
fn has_driver(has: &Capabilities) -> bool {
    (has.queues || has.tensor_handles) && !declares(has, "fork_safe")
}

fn min_subgraph_size(has: &Capabilities) -> Result<Option<usize>, String> {
    let declared = has.properties.iter().find(|(name, _)| name == "min_subgraph_size");
    let parse = |(name, value): &(String, String)| {
        value
            .parse()
            .map_err(|_| format!("its property {name} is `{value}`, not a count of layers"))
    };
    declared.map(parse).transpose()
}

fn instantiate(
    table: &PluginTable,
    caller: &Caller,
    services: &Services,
    options: &[OptionDescription],
    compile_only: bool,
) -> Result<Object, String> {
    let mut object = std::ptr::null_mut();
    let Some(create) = table.raw.instance.create else { return Ok(Object(object)) };
    let texts: Vec<_> = options.iter().map(|option| wire::c_string(&option.value)).collect();
    let mut values = Vec::new();
    for (option, text) in options.iter().zip(&texts) {
        let wrong_default =
            |expected| format!("the default of its option `{}` is not {expected}", option.name);
        let (integer, real) = options::numbers(option).map_err(wrong_default)?;
        values.push(TenonOptionValue { text: text.as_ptr(), integer, real });
    }
    let setup = TenonSetup {
        size: size_of::<TenonSetup>() as u32,
        flags: if compile_only { abi::TENON_SETUP_COMPILE_ONLY } else { 0 },
        services: services.raw(),
        options: values.as_ptr(),
    };
    // SAFETY: there is a value for each option, and the services outlive the instance.
    match caller.try_call(|message| unsafe { create(&setup, &mut object, message) }) {
        Ok(()) => Ok(Object(object)),
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            Err(format!("unavailable: {error}"))
        }
        Err(error) => Err(format!("it failed to start: {error}")),
    }
}

fn describe(table: &PluginTable, caller: &Caller, object: Object) -> Capabilities {
    let Some(describe) = table.raw.instance.describe else { return Capabilities::default() };
    // SAFETY: zero is valid for every field, and what the backend points at lasts as long as it.
    unsafe {
        let size = size_of::<TenonCapabilities>() as u32;
        let mut raw = TenonCapabilities { size, ..std::mem::zeroed() };
        caller.call(|| describe(object.0, &mut raw));
        wire::decode_capabilities(&raw)
    }
}
