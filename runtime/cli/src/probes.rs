//! `--profile` and `--dump`. Each takes a run of its own, so neither changes results or timings.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, mem};

use anyhow::{Context, Result, anyhow};
use tenon::TensorView;
use tenon::graph::Layer;

use crate::arguments::ProbeArguments;
use crate::files::drafts::{Drafts, Sources};
use crate::files::{names, npy};
use crate::inputs::views;
use crate::report::{profile, text, trace};
use crate::session::Session;
use crate::step::Step;
use crate::streams;

/// What the probes found. Nothing is written until `drafts` are committed.
pub struct Probed {
    pub drafts: Drafts,
    /// The profile's tables, if `--profile` was given.
    pub tables: Vec<String>,
}

/// Fails early if the trace would replace one of `sources`. A dump's names are not known yet, so
/// they are checked as its drafts are made.
pub fn check(arguments: &ProbeArguments, sources: &Sources) -> Result<()> {
    arguments.profile.iter().try_for_each(|path| sources.check(path))
}

/// The profile is of `step`, if there is one.
pub fn run(
    session: &Session,
    step: Option<Step>,
    arguments: &ProbeArguments,
    sources: &Sources,
) -> Result<Probed> {
    let mut drafts = Drafts::new(sources);
    if let Some(folder) = &arguments.dump {
        drafts = dump(session, folder, drafts)?;
    }
    let Some(path) = &arguments.profile else { return Ok(Probed { drafts, tables: Vec::new() }) };
    let inputs = views(&session.inputs);
    // Warm up, since the first run also allocates its memory.
    let (_, events) = match step {
        Some(mut step) => {
            step.with(|it, inputs| it.profile(inputs).and_then(|_| it.profile(inputs)))?
        }
        None => session.network.run(&inputs).and_then(|_| session.network.profile(&inputs))?,
    };
    drafts.add(path, text::json(&trace::json(&events)).into())?;
    Ok(Probed { drafts, tables: profile::tables(&events, session.network.planning_time()) })
}

impl Probed {
    /// Writes the files, and gives what goes to standard output: `results`, and after them the
    /// tables, unless the results `are_data` for a program to read.
    pub fn finish(self, results: String, are_data: bool) -> Result<String> {
        self.drafts.commit()?;
        if are_data {
            streams::note(&self.tables.join("\n"));
            return Ok(results);
        }
        Ok([vec![results], self.tables].concat().join("\n"))
    }
}

fn dump(session: &Session, folder: &Path, drafts: Drafts) -> Result<Drafts> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let shared = Arc::new(Mutex::new(Ok(drafts)));
    let (outcome, folder, count) = (Arc::clone(&shared), folder.to_owned(), AtomicUsize::new(0));
    let save = move |layer: &Layer, output: usize, value: TensorView| {
        let mut outcome = outcome.lock().unwrap_or_else(PoisonError::into_inner);
        let Ok(drafts) = &mut *outcome else { return };
        let suffix = if layer.outputs.len() > 1 { format!(".{output}") } else { String::new() };
        let number = count.fetch_add(1, Ordering::Relaxed);
        let path =
            folder.join(format!("{number:04}_{}{suffix}.npy", names::file_stem(&layer.name)));
        let mut content = Vec::new();
        if let Err(error) =
            npy::write(&value, &mut content).and_then(|()| drafts.add(&path, content))
        {
            *outcome = Err(error);
        }
    };
    let options = session.options.clone().on_tensor(save);
    let ran = session
        .runtime
        .load_with(session.model.clone(), &options)
        .and_then(|network| network.run(&views(&session.inputs)));
    let mut outcome = shared.lock().unwrap_or_else(PoisonError::into_inner);
    let drafts = mem::replace(&mut *outcome, Err(anyhow!("the run is over")));
    ran?;
    drafts
}
