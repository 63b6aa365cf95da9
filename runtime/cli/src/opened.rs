//! A command's model, and the files that the command must not write over.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tenon::Model;

use crate::arguments::{InputArguments, LoadArguments, ModelArguments, SessionArguments};
use crate::files::drafts::{self, Sources};
use crate::{inputs, probes, session};

/// A model that has been read, with nothing else done yet. This is when outputs are checked.
pub struct Opened {
    /// Resized as `--shape` asks.
    pub model: Model,
    /// How long reading it took.
    pub time: Duration,
    pub sources: Sources,
}

impl Opened {
    /// For a command that places the model anew, which a compiled file does not allow.
    pub fn new(model: &ModelArguments, inputs: &InputArguments) -> Result<Self> {
        ensure!(
            !tenon::is_compiled_file(&model.path),
            "{} is compiled already, and this command needs the model itself",
            model.path.display()
        );
        Self::model_or_compiled(model, inputs)
    }

    fn model_or_compiled(model: &ModelArguments, inputs: &InputArguments) -> Result<Self> {
        let start = Instant::now();
        let model = inputs::resize(session::open_model(model)?, &inputs.shapes)?;
        Ok(Self { time: start.elapsed(), sources: Sources::of(&model), model })
    }

    /// For a command that writes one file. Also gives that file's real path.
    pub fn for_writing(
        load: &LoadArguments,
        tuned: Option<&Path>,
        output: &Path,
    ) -> Result<(Model, PathBuf)> {
        let Self { model, mut sources, .. } = Self::new(&load.model, &load.inputs)?;
        sources.add("--tuned", tuned);
        Ok((model, drafts::place_for(output, &sources)?))
    }

    /// For a command that runs the model, and may look inside the run.
    pub fn for_session(arguments: &SessionArguments) -> Result<Self> {
        let mut opened = Self::model_or_compiled(&arguments.load.model, &arguments.load.inputs)?;
        opened.sources.add("--tuned", arguments.tuned.as_deref());
        opened.sources.add("--compiled", arguments.compiled.as_deref());
        probes::check(&arguments.probes, &opened.sources)?;
        Ok(opened)
    }
}
