//! `tenon run`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tenon::{Port, Tensor};

use super::Verdict;
use crate::arguments::RunArguments;
use crate::files::labels::Labels;
use crate::files::{atomic, npz, text};
use crate::inputs::{Missing, views};
use crate::naming::{self, Ports, Slots};
use crate::report::{outputs, placement};
use crate::saved::{Comparison, Saved};
use crate::session::Session;
use crate::{numbers, probes};

/// As the name of a text file.
const STANDARD_OUTPUT: &str = "-";

pub fn execute(arguments: &RunArguments) -> Result<String> {
    let labels = arguments.labels.as_deref().map(Labels::read).transpose()?;
    let session = Session::open(&arguments.session, Missing::Refuse)?;
    let (network, inputs) = (&session.network, views(&session.inputs));
    let text_files = bind_text_files(&arguments.output_text, network.outputs())?;
    let saved = Saved::read(&arguments.compare, network.outputs())?;
    let results = network.run(&inputs)?;

    let mut sections = vec![match labels.zip(arguments.labels.as_ref()) {
        Some((labels, path)) => outputs::top_classes(&results, &labels, arguments.top.get())
            .with_context(|| format!("cannot use the labels in {}", path.display()))?,
        None => outputs::summary(network.outputs(), &results)?,
    }];
    if arguments.placement {
        sections.push(placement::backends(&session.runtime, &network.plans_for(&inputs)?));
    }
    sections.extend(probes::run(&session, &arguments.session)?);
    let Comparison { table, complaint } = saved.compare(&results, arguments.dequantize)?;
    sections.extend(table);
    if let Some(complaint) = complaint {
        return Err(Verdict { results: sections.join("\n"), complaint }.into());
    }

    // Last, so that any failure leaves existing files alone.
    let results = match arguments.dequantize {
        true => results.into_iter().map(numbers::dequantized).collect::<Result<_>>()?,
        false => results,
    };
    let printed = write_text(&text_files, &results)?;
    if let Some(path) = &arguments.output {
        let names = network.outputs().iter().map(|port| port.name.as_str());
        atomic::write(path, &npz::encode(names, &results)?)?;
    }
    if printed.is_empty() {
        return Ok(sections.join("\n"));
    }
    eprint!("{}", sections.join("\n"));
    Ok(printed.join("\n"))
}

fn bind_text_files(words: &[PathBuf], ports: &[Port]) -> Result<Vec<Option<PathBuf>>> {
    let ports = Ports::outputs(ports);
    let mut slots = Slots::new(ports, "--output-text");
    words.iter().try_for_each(|word| slots.add(naming::split(ports, word)?))?;
    slots.finish()
}

/// Gives what is meant for standard output.
fn write_text(files: &[Option<PathBuf>], results: &[Tensor]) -> Result<Vec<String>> {
    let mut printed = Vec::new();
    for (path, result) in files.iter().zip(results) {
        let Some(path) = path else { continue };
        let text = text::write(&result.view())?;
        if path == Path::new(STANDARD_OUTPUT) {
            printed.push(text);
        } else {
            atomic::write(path, text.as_bytes())?;
        }
    }
    Ok(printed)
}
