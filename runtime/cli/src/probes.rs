//! `--profile` and `--dump`. Each takes a run of its own, so neither changes results or timings.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use tenon::TensorView;
use tenon::graph::Layer;

use crate::arguments::SessionArguments;
use crate::files::{atomic, names, npy};
use crate::inputs::views;
use crate::report::{profile, trace};
use crate::session::Session;

/// Writes the files that were asked for, and returns the profile's tables, if any.
pub fn run(session: &Session, arguments: &SessionArguments) -> Result<Vec<String>> {
    if let Some(folder) = &arguments.probes.dump {
        dump(session, folder)?;
    }
    let Some(path) = &arguments.probes.profile else { return Ok(Vec::new()) };
    let inputs = views(&session.inputs);
    // A first run also pays for its memory.
    session.network.run(&inputs)?;
    let (_, events) = session.network.profile(&inputs)?;
    atomic::write(path, trace::json(&events).to_string().as_bytes())?;
    Ok(profile::tables(&events))
}

/// Like [`run`], for when standard output is taken by JSON or DOT.
pub fn run_aside(session: &Session, arguments: &SessionArguments) -> Result<()> {
    eprint!("{}", run(session, arguments)?.join("\n"));
    Ok(())
}

fn dump(session: &Session, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let outcomes = Arc::new(Mutex::new(Vec::new()));
    let (recorded, folder) = (Arc::clone(&outcomes), folder.to_owned());
    let save = move |layer: &Layer, output: usize, value: TensorView| {
        let mut outcomes = recorded.lock().unwrap_or_else(PoisonError::into_inner);
        let suffix = if layer.outputs.len() > 1 { format!(".{output}") } else { String::new() };
        let name = format!("{:04}_{}{suffix}.npy", outcomes.len(), names::file_stem(&layer.name));
        let mut content = Vec::new();
        let encoded = npy::write(&value, &mut content);
        outcomes.push(encoded.and_then(|()| atomic::write(&folder.join(name), &content)));
    };
    let options = session.options.clone().on_tensor(save);
    session.runtime.load_with(session.model.clone(), &options)?.run(&views(&session.inputs))?;
    outcomes.lock().unwrap_or_else(PoisonError::into_inner).drain(..).collect()
}
