//! `tenon backends`

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use serde_json::{Value, json};
use tenon::{BackendDescription, OptionDescription, Runtime};

use crate::arguments::RuntimeArguments;
use crate::report::table::Table;
use crate::report::text::{self, visible};
use crate::session;

/// Nothing is compiled or run here, so nothing should take long.
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct BackendsArguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    runtime: RuntimeArguments,
}

pub fn execute(arguments: &BackendsArguments) -> Result<String> {
    // Users run this when something is wrong, so isolate every plugin and report any that crashes.
    let mut builder = session::runtime_builder(&arguments.runtime)?.isolate_all(true);
    if arguments.runtime.isolate_timeout.is_none() {
        builder = builder.isolation_timeout(TIMEOUT);
    }
    let runtime = builder.build()?;
    Ok(if arguments.json { text::json(&as_json(&runtime)) } else { as_text(&runtime) })
}

fn as_json(runtime: &Runtime) -> Value {
    let discovery = runtime.discovery();
    let skipped = discovery
        .skipped
        .iter()
        .map(|skipped| json!({"path": skipped.path.to_string_lossy(), "reason": skipped.reason}));
    json!({
        "backends": Value::from_iter(runtime.backends().map(backend_json)),
        "skipped": Value::from_iter(skipped),
        "searched": Value::from_iter(discovery.searched.iter().map(|path| path.to_string_lossy())),
    })
}

fn backend_json(backend: &BackendDescription) -> Value {
    let option = |option: &OptionDescription| {
        json!({
            "name": option.name,
            "type": option.kind.to_string(),
            "choices": option.choices,
            "default": option.default,
            "value": option.value,
            "help": option.help,
            "affects_compiling": option.affects_compiling,
        })
    };
    let capabilities = &backend.capabilities;
    json!({
        "id": backend.id,
        "origin": backend.origin.to_string(),
        "version": backend.version,
        "level": backend.level,
        "priority": backend.priority,
        "layout_checked": backend.layout_checked,
        "capabilities": Value::from_iter(features(backend)),
        "limits": Value::from_iter(limits(backend)),
        "fingerprint": capabilities.fingerprint,
        "properties": Value::from_iter(capabilities.properties.clone()),
        "options": Value::from_iter(backend.options.iter().map(option)),
    })
}

fn as_text(runtime: &Runtime) -> String {
    let mut sections: Vec<_> = runtime.backends().map(backend_text).collect();
    let discovery = runtime.discovery();
    let mut searched = Table::new(["Searched"]).paths([0]);
    discovery.searched.iter().for_each(|folder| searched.row([&folder.display()]));
    sections.extend(searched.unless_empty());
    let mut skipped = Table::new(["Skipped", "Because"]).paths([0, 1]);
    discovery.skipped.iter().for_each(|it| skipped.row([&it.path.display(), &it.reason]));
    sections.extend(skipped.unless_empty());
    sections.join("\n")
}

fn backend_text(backend: &BackendDescription) -> String {
    let mut facts = Table::without_header().paths([1]);
    facts.row([&"origin", &backend.origin]);
    let layout = if backend.layout_checked { "layout checked" } else { "layout not checked" };
    facts.row([&"ABI", &format!("level {}, {layout}", backend.level)]);
    facts.row([&"priority", &backend.priority]);
    let features = Vec::from_iter(features(backend)).join(", ");
    for (name, value) in
        [("capabilities", &features), ("fingerprint", &backend.capabilities.fingerprint)]
    {
        if !value.is_empty() {
            facts.row([&name, value]);
        }
    }
    limits(backend).for_each(|(name, value)| facts.row([&name.replace('_', " "), &value]));
    backend.capabilities.properties.iter().for_each(|(name, value)| facts.row([name, value]));
    for option in &backend.options {
        let OptionDescription { name, default, value, help, choices, .. } = option;
        let allowed = if choices.is_empty() { option.kind.to_string() } else { choices.join("|") };
        facts.row([&"option", &format!("{name}={value} ({allowed}; default `{default}`)")]);
        facts.row([&"", &format!("  {help}")]);
    }
    let facts: String = facts.to_string().lines().map(|line| format!("  {line}\n")).collect();
    format!("{} {}\n{facts}", visible(&backend.id), visible(&backend.version))
}

/// The names of the capabilities that a backend has.
fn features(backend: &BackendDescription) -> impl Iterator<Item = &'static str> {
    let has = &backend.capabilities;
    let all = [
        ("only-when-named", backend.only_when_named),
        ("single-threaded", backend.single_threaded),
        ("all-or-nothing", has.all_or_nothing),
        ("compiles", has.compiles),
        ("queues", has.queues),
        ("fences", has.fences),
        ("loads-constants", has.loads_constants),
        ("light-workloads", has.light_workloads),
        ("tensor-handles", has.tensor_handles),
        ("sub-tensors", has.sub_tensors),
        ("imports-host-pointers", has.imports.host_pointer),
        ("imports-file-descriptors", has.imports.file_descriptor),
        ("exports-host-pointers", has.exports.host_pointer),
        ("exports-file-descriptors", has.exports.file_descriptor),
    ];
    all.into_iter().filter_map(|(name, present)| present.then_some(name))
}

/// The limits and needs that a backend declares.
fn limits(backend: &BackendDescription) -> impl Iterator<Item = (&'static str, u64)> {
    let has = &backend.capabilities;
    let unless_zero = |bytes: u32| (bytes > 0).then_some(bytes.into());
    let all = [
        ("concurrent_runs", has.concurrent_runs.map(u64::from)),
        ("memory_budget_bytes", has.memory_budget),
        ("alignment_bytes", unless_zero(has.alignment)),
        ("over_read_bytes", unless_zero(has.over_read)),
    ];
    all.into_iter().filter_map(|(name, value)| Some((name, value?)))
}
