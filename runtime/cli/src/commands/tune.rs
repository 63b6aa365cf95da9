//! `tenon tune`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use tenon::{Recovery, Trial};

use crate::arguments::LoadArguments;
use crate::inputs::{self, Missing, views};
use crate::opened::Opened;
use crate::report::table::Table;
use crate::report::text::{milliseconds, visible};
use crate::{progress, session};

/// How many placements that mix backends are listed. The slower ones tell the user nothing more.
const MIXTURES_SHOWN: usize = 3;

#[derive(Args)]
pub struct TuneArguments {
    /// The file to write [default: the model's name with .placement.json, in the current folder]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    load: LoadArguments,
}

pub fn execute(arguments: &TuneArguments) -> Result<String> {
    let TuneArguments { output, load } = arguments;
    let name = PathBuf::from(load.model.path.file_name().unwrap_or_default());
    let output = output.clone().unwrap_or_else(|| name.with_extension("placement.json"));
    let (mut model, place) = Opened::for_writing(load, None, &output)?;
    let inputs = inputs::gather(&mut model, &load.inputs, Missing::Fill)?;
    let runtime = session::caching_builder(load)?.recovery(Recovery::Fail).build()?;
    let options = session::steering_options(&load.steering)?;

    let spinner = progress::spinner("Timing placements");
    let trials = runtime.tune(model, &options, &views(&inputs), &place)?;
    drop(spinner);
    let output = visible(&output.to_string_lossy());
    Ok(format!("{}\nWrote the first to {output}; use it with --tuned.\n", table(&trials)))
}

fn table(trials: &[Trial]) -> String {
    let mut table = Table::new(["Time", "Subgraphs", "Placed by", "Layers"]).numbers([0, 1]);
    let mut mixtures = 0;
    for Trial { backends, is_mixture, subgraphs, time, .. } in trials {
        mixtures += usize::from(*is_mixture);
        if !is_mixture || mixtures <= MIXTURES_SHOWN {
            let layers = backends.iter().map(|(backend, count)| format!("{count} {backend}"));
            let way = if *is_mixture { "layer times" } else { "list" };
            table.row([&milliseconds(*time), subgraphs, &way, &Vec::from_iter(layers).join(", ")]);
        }
    }
    table.to_string()
}
