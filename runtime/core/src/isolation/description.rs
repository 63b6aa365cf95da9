//! An isolated backend's description, in the form that the helper sends to the host.

use serde::{Deserialize, Serialize};
use tenon_plugin::__private::wire;
use tenon_plugin::Capabilities;

use crate::{BackendDescription, OptionDescription, OptionKind};

const KINDS: [OptionKind; 4] =
    [OptionKind::Bool, OptionKind::Integer, OptionKind::Real, OptionKind::Text];

#[derive(Serialize, Deserialize)]
pub(super) struct Description {
    version: String,
    level: u32,
    priority: i32,
    only_when_named: bool,
    single_threaded: bool,
    layout_checked: bool,
    options: Vec<SentOption>,
    capabilities: SentCapabilities,
}

#[derive(Serialize, Deserialize)]
struct SentOption {
    name: String,
    /// An index into [`KINDS`].
    kind: usize,
    default: String,
    help: String,
    choices: Vec<String>,
    value: String,
    affects_compiling: bool,
}

#[derive(Serialize, Deserialize)]
struct SentCapabilities {
    tensor_handles: bool,
    sub_tensors: bool,
    imports: u32,
    exports: u32,
    compiles: bool,
    queues: bool,
    fences: bool,
    loads_constants: bool,
    light_workloads: bool,
    all_or_nothing: bool,
    concurrent_runs: Option<u32>,
    memory_budget: Option<u64>,
    alignment: u32,
    over_read: u32,
    fingerprint: String,
    properties: Vec<(String, String)>,
}

impl Description {
    pub fn new(backend: &BackendDescription) -> Self {
        let option = |option: &OptionDescription| {
            let OptionDescription { name, kind, default, help, choices, value, affects_compiling } =
                option.clone();
            let kind = KINDS.iter().position(|&known| known == kind).unwrap_or(KINDS.len());
            SentOption { name, kind, default, help, choices, value, affects_compiling }
        };
        let has = &backend.capabilities;
        Self {
            version: backend.version.clone(),
            level: backend.level,
            priority: backend.priority,
            only_when_named: backend.only_when_named,
            single_threaded: backend.single_threaded,
            layout_checked: backend.layout_checked,
            options: backend.options.iter().map(option).collect(),
            capabilities: SentCapabilities {
                tensor_handles: has.tensor_handles,
                sub_tensors: has.sub_tensors,
                imports: wire::encode_sources(has.imports),
                exports: wire::encode_sources(has.exports),
                compiles: has.compiles,
                queues: has.queues,
                fences: has.fences,
                loads_constants: has.loads_constants,
                light_workloads: has.light_workloads,
                all_or_nothing: has.all_or_nothing,
                concurrent_runs: has.concurrent_runs,
                memory_budget: has.memory_budget,
                alignment: has.alignment,
                over_read: has.over_read,
                fingerprint: has.fingerprint.clone(),
                properties: has.properties.clone(),
            },
        }
    }

    /// Overwrites the proxy's description with the real plugin's.
    pub fn apply_to(&self, backend: &mut BackendDescription) {
        let option = |option: &SentOption| OptionDescription {
            name: option.name.clone(),
            kind: KINDS.get(option.kind).copied().unwrap_or(OptionKind::Text),
            default: option.default.clone(),
            help: option.help.clone(),
            choices: option.choices.clone(),
            value: option.value.clone(),
            affects_compiling: option.affects_compiling,
        };
        backend.version.clone_from(&self.version);
        backend.level = self.level.clamp(1, tenon_abi::TENON_NEWEST_LEVEL);
        backend.priority = self.priority;
        backend.only_when_named = self.only_when_named;
        backend.single_threaded = self.single_threaded;
        backend.layout_checked = self.layout_checked;
        backend.isolated = true;
        backend.capabilities = self.declared_capabilities();
        backend.options = self.options.iter().map(option).collect();
    }

    /// The capabilities that the host plans with. The proxy works in plain host memory: handles,
    /// queues, alignment and the memory budget are all dealt with in the helper.
    pub fn proxy_capabilities(&self) -> Capabilities {
        let (sent, mut has) = (&self.capabilities, Capabilities::default());
        has.loads_constants = true;
        has.compiles = sent.compiles;
        has.light_workloads = sent.light_workloads;
        has.all_or_nothing = sent.all_or_nothing;
        has.concurrent_runs = sent.concurrent_runs;
        has.fingerprint.clone_from(&sent.fingerprint);
        has.properties.clone_from(&sent.properties);
        has
    }

    /// The real plugin's capabilities, which are shown to users.
    pub fn declared_capabilities(&self) -> Capabilities {
        let (sent, mut has) = (&self.capabilities, self.proxy_capabilities());
        has.tensor_handles = sent.tensor_handles;
        has.sub_tensors = sent.sub_tensors;
        has.imports = wire::decode_sources(sent.imports);
        has.exports = wire::decode_sources(sent.exports);
        has.queues = sent.queues;
        has.fences = sent.fences;
        has.loads_constants = sent.loads_constants;
        has.memory_budget = sent.memory_budget;
        has.alignment = sent.alignment;
        has.over_read = sent.over_read;
        has
    }

    pub fn is_single_threaded(&self) -> bool {
        self.single_threaded
    }
}
