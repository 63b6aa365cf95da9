//! `tenon diff`

use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use clap::Args;
use tenon::Recovery;

use super::Verdict;
use crate::arguments::{LoadArguments, ProbeArguments};
use crate::diff::{self, Outcome, REFERENCE, Subject};
use crate::inputs::{self, Missing};
use crate::opened::Opened;
use crate::report::{findings, text};
use crate::{probes, progress, session};

#[derive(Args)]
pub struct DiffArguments {
    /// How many runs a model with state makes, each from the state that the last one left
    #[arg(long, value_name = "N", default_value = "3")]
    steps: NonZeroUsize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    load: LoadArguments,
    #[command(flatten)]
    probes: ProbeArguments,
}

pub fn execute(arguments: &DiffArguments) -> Result<String> {
    let DiffArguments { load, probes, .. } = arguments;
    let Opened { mut model, sources, .. } = Opened::new(&load.model, &load.inputs)?;
    probes::check(probes, &sources)?;
    let steering = &load.steering;
    let inputs = inputs::gather(&mut model, &load.inputs, Missing::Fill)?;
    // Fail on a lost backend: a run that fell back to `CpuRef` would look correct.
    let runtime = session::caching_builder(load)?.recovery(Recovery::Fail).build()?;
    let mut backends = steering.backends.clone();
    if backends.is_empty() {
        if steering.strict {
            runtime.check_no_backend_is_missing()?;
        }
        runtime.warn_of_missing_backends();
        backends.extend(runtime.default_backends().map(|backend| backend.id.clone()));
    }
    backends.retain(|id| id != REFERENCE);
    ensure!(!backends.is_empty(), "{REFERENCE} is the reference; name another with --backends");

    let subject = Subject {
        runtime: &runtime,
        passes: session::disabled_passes(steering).collect(),
        seed: steering.seed.unwrap_or(0),
        options: session::steering_options(steering)?,
        backends,
        progress: progress::spinner("Loading"),
    };
    let found = diff::examine(&subject, &model, &inputs, arguments.steps.get())?;
    let Subject { mut backends, .. } = { subject };
    ensure!(
        found.layers.iter().any(|layer| layer.outcome != Outcome::OnReference),
        "no layer of the model goes to {}, so nothing was compared; `tenon plan` says why",
        backends.join(" or ")
    );

    let complaint = findings::first_fault(&found);
    let mut results = match arguments.json {
        true => text::json(&findings::json(&found)),
        false => findings::tables(&found),
    };
    if probes.profile.is_some() || probes.dump.is_some() {
        backends.push(REFERENCE.into());
        let options = session::load_options(steering, &inputs)?.backends(backends);
        let network = runtime.load_with(model.clone(), &options)?;
        let load_time = Default::default();
        let session = session::Session { runtime, model, inputs, options, network, load_time };
        match probes::run(&session, None, probes, &sources) {
            Ok(probed) => results = probed.finish(results, arguments.json)?,
            // The findings say more about a backend that cannot finish a run.
            Err(error) if complaint.is_some() => tracing::warn!("{error:#}"),
            Err(error) => return Err(error),
        }
    }
    match complaint {
        Some(complaint) => Err(Verdict { results, complaint }.into()),
        None => Ok(results),
    }
}
