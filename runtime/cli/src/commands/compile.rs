//! `tenon compile`

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use tenon::LoadOptions;

use crate::arguments::LoadArguments;
use crate::inputs::{self, Missing};
use crate::opened::Opened;
use crate::report::text::{bytes, visible};
use crate::session;

#[derive(Args)]
pub struct CompileArguments {
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    #[command(flatten)]
    load: LoadArguments,
    /// Place layers as `tenon tune` found best
    #[arg(long, value_name = "FILE", help_heading = "Placement")]
    tuned: Option<PathBuf>,
}

pub fn execute(arguments: &CompileArguments) -> Result<String> {
    let CompileArguments { output, load, tuned } = arguments;
    let (mut model, place) = Opened::for_writing(load, tuned.as_deref(), output)?;
    let inputs = inputs::gather(&mut model, &load.inputs, Missing::Fill)?;
    let runtime = session::caching_builder(load)?.compile_only(true).build()?;
    let options = session::load_options(&load.steering, &inputs)?;
    runtime.compile(model, &tuned.iter().fold(options, LoadOptions::tuned), &place)?;
    let size = bytes(fs::metadata(place)?.len().try_into()?);
    Ok(format!("Wrote {} ({size})\n", visible(&output.to_string_lossy())))
}
