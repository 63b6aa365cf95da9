//! `tenon compile`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use tenon::{CompiledFile, LoadOptions};

use crate::arguments::LoadArguments;
use crate::inputs::{self, Missing};
use crate::opened::Opened;
use crate::report::compiled;
use crate::report::text::{bytes, visible};
use crate::session;

#[derive(Args)]
pub struct CompileArguments {
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Refer to the weights in the model's file; the result is smaller, but needs --compiled
    #[arg(long)]
    weights_in_model: bool,
    #[command(flatten)]
    load: LoadArguments,
    /// Place layers as `tenon tune` found best
    #[arg(long, value_name = "FILE", help_heading = "Placement")]
    tuned: Option<PathBuf>,
}

pub fn execute(arguments: &CompileArguments) -> Result<String> {
    let CompileArguments { output, weights_in_model, load, tuned } = arguments;
    let (mut model, place) = Opened::for_writing(load, tuned.as_deref(), output)?;
    let inputs = inputs::gather(&mut model, &load.inputs, Missing::Fill)?;
    let runtime = session::caching_builder(load)?.compile_only(true).build()?;
    let options =
        session::load_options(&load.steering, &inputs)?.weights_in_model(*weights_in_model);
    runtime.compile(model, &tuned.iter().fold(options, LoadOptions::tuned), &place)?;
    let contents =
        CompiledFile::open(place, &session::model_settings(&load.model)?.import)?.contents()?;
    let (name, size) = (visible(&output.to_string_lossy()), bytes(contents.file_bytes));
    let mut sections = compiled::placement(&contents);
    sections.push(format!("Wrote {name} ({size})\n"));
    Ok(sections.join("\n"))
}
