//! `tenon run`

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use tenon::{Model, Port, Tensor};

use super::Verdict;
use crate::arguments::{SessionArguments, parse};
use crate::files::drafts::Drafts;
use crate::files::labels::Labels;
use crate::files::{npz, text};
use crate::inputs::{Missing, views};
use crate::naming::{self, Ports, Slots};
use crate::opened::Opened;
use crate::probes::{self, Probed};
use crate::report::{outputs, placement};
use crate::saved::{CompareArguments, Comparison, Saved};
use crate::session::Session;
use crate::{numbers, streams};

/// The file name that stands for standard output.
const STANDARD_OUTPUT: &str = "-";

const DEFAULT_TOP: usize = 5;

#[derive(Args)]
pub struct RunArguments {
    /// Write every output to this archive
    #[arg(short, long, value_name = "OUT.npz", value_parser = parse::archive_path)]
    output: Option<PathBuf>,
    /// Write an output as text, or print it if FILE is -; unnamed files take the outputs in order
    #[arg(long, value_name = "[NAME=]FILE")]
    output_text: Vec<PathBuf>,
    /// Write quantized outputs as float32, not as their stored integers
    #[arg(long)]
    dequantize: bool,
    /// Print the top classes, named by this file's lines
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Print this many top classes, named by --labels or the model's own [default: 5 with --labels]
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// Also show where the layers ran
    #[arg(long)]
    placement: bool,
    #[command(flatten)]
    session: SessionArguments,
    #[command(flatten)]
    compare: CompareArguments,
}

pub fn execute(arguments: &RunArguments) -> Result<String> {
    let mut opened = Opened::for_session(&arguments.session)?;
    opened.sources.add("--labels", arguments.labels.as_deref());
    let text_files = bind_text_files(&arguments.output_text, opened.model.outputs())?;
    let written = text_files.iter().flatten().filter(|path| *path != Path::new(STANDARD_OUTPUT));
    written.chain(&arguments.output).try_for_each(|path| opened.sources.check(path))?;
    let ranking = Ranking::asked_for(arguments, &opened.model)?;

    let session = Session::open(&opened, &arguments.session, Missing::Refuse)?;
    let (network, inputs) = (&session.network, views(&session.inputs));
    let saved = Saved::read(&arguments.compare, network.outputs())?;
    let results = network.session().run(&inputs)?;

    let mut sections = vec![match ranking {
        Some(Ranking { labels, origin, outputs, count }) => {
            outputs::top_classes(&results[outputs], &labels, count)
                .with_context(|| format!("cannot use the labels in {origin}"))?
        }
        None => outputs::summary(network.outputs(), &results),
    }];
    if arguments.placement {
        sections.push(placement::backends(&session.runtime, &network.plans_for(&inputs)?));
    }
    let Probed { mut drafts, tables } =
        probes::run(&session, None, &arguments.session.probes, &opened.sources)?;
    sections.extend(tables);
    let Comparison { table, complaint } = saved.compare(&results, arguments.dequantize)?;
    sections.extend(table);
    if let Some(complaint) = complaint {
        return Err(Verdict { results: sections.join("\n"), complaint }.into());
    }

    let results = match arguments.dequantize {
        true => results.into_iter().map(numbers::dequantized).collect::<Result<_>>()?,
        false => results,
    };
    let printed = write_text(&text_files, &results, &mut drafts)?;
    if let Some(path) = &arguments.output {
        let names = network.outputs().iter().map(|port| port.name.as_str());
        drafts.add(path, npz::encode(names, &results)?)?;
    }
    drafts.commit()?;
    if printed.is_empty() {
        return Ok(sections.join("\n"));
    }
    streams::note(&sections.join("\n"));
    Ok(printed.join("\n"))
}

/// How the top classes are printed.
struct Ranking {
    labels: Labels,
    /// The name of the label file in messages.
    origin: String,
    /// The outputs that the labels may belong to.
    outputs: Range<usize>,
    count: usize,
}

impl Ranking {
    fn asked_for(arguments: &RunArguments, model: &Model) -> Result<Option<Self>> {
        let (ports, count) =
            (model.outputs(), arguments.top.map_or(DEFAULT_TOP, NonZeroUsize::get));
        if let Some(path) = &arguments.labels {
            let (labels, origin) = (Labels::read(path)?, path.display().to_string());
            return Ok(Some(Self { labels, origin, outputs: 0..ports.len(), count }));
        }
        if arguments.top.is_none() {
            return Ok(None);
        }
        let mut labelled = ports.iter().enumerate();
        let (output, name) = labelled
            .find_map(|(output, port)| Some((output, port.metadata.labels.as_ref()?)))
            .context("the model has no labels for its scores; add --labels FILE")?;
        let labels = Labels::unpack(&arguments.session.load.model.path, name)?;
        let origin = format!("the model's `{name}`");
        Ok(Some(Self { labels, origin, outputs: output..output + 1, count }))
    }
}

fn bind_text_files(words: &[PathBuf], ports: &[Port]) -> Result<Vec<Option<PathBuf>>> {
    let ports = Ports::outputs(ports);
    let mut slots = Slots::new(ports, "--output-text");
    words.iter().try_for_each(|word| slots.add(naming::split(ports, word)?))?;
    slots.finish()
}

/// Writes outputs as text files, and returns the text that goes to standard output.
fn write_text(
    files: &[Option<PathBuf>],
    results: &[Tensor],
    drafts: &mut Drafts,
) -> Result<Vec<String>> {
    let mut printed = Vec::new();
    for (path, result) in files.iter().zip(results) {
        let Some(path) = path else { continue };
        let text = text::write(&result.view())?;
        if path == Path::new(STANDARD_OUTPUT) {
            printed.push(text);
        } else {
            drafts.add(path, text.into())?;
        }
    }
    Ok(printed)
}
