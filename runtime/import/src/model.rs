//! A model, whatever its format.

pub(crate) mod cache_ports;
pub(crate) mod compiled;
mod kv_cache;
mod last_logits;
pub(crate) mod overwrite;
mod padded;
mod resize;

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use tenon_graph::{Graph, Limit, Limits, Tensor, TensorId, TensorInfo};

use self::cache_ports::CachePorts;
use crate::budget::Budget;
use crate::error::{bail, ensure};
use crate::file::{Access, FileBytes, ModelFile};
use crate::tracer::Tracer;
use crate::{Error, Evaluator, ModelMetadata, Port, Result, Stage};
use crate::{capacity, mistake, onnx, tflite};

/// How a model is read.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// Keeps a copy of the files in memory, so that the model goes on working if they are
    /// overwritten. Without it, weights are read when a backend needs them, and a file that has
    /// changed by then is an error.
    pub copy: bool,
    /// Which signature of a TFLite model is run, instead of its first subgraph.
    pub signature: Option<String>,
    /// What the model may ask of the machine, when it is opened and wherever it is loaded.
    pub limits: Limits,
    /// For a language model: makes its past and present ports state that a session keeps, with room
    /// for this many tokens. The caller feeds new tokens, and any mask and positions as usual.
    pub kv_cache: Option<usize>,
    /// For a language model: computes the logits of only this many of the last tokens. 0 means all.
    pub logits_to_keep: Option<usize>,
    mmap: bool,
}

impl ImportOptions {
    /// Maps the files rather than reading them, unless [`copy`](Self::copy) is set. Processes then
    /// share the weights that a backend uses in place, such as an embedding table, and only the
    /// parts in use take memory.
    ///
    /// # Safety
    ///
    /// No file that is opened with these options may be written to or truncated while its model,
    /// or anything made from it, lives. Renaming another file over it is safe.
    pub unsafe fn set_mmap(&mut self, mmap: bool) {
        self.mmap = mmap;
    }

    /// The limits, with the default of `total_bytes` fitted to this machine.
    #[doc(hidden)]
    pub fn fitted_limits(&self) -> Limits {
        capacity::fit(self.limits)
    }

    pub(crate) fn access(&self) -> Access {
        match (self.copy, self.mmap) {
            (true, _) => Access::Copied,
            (false, true) => Access::Mapped,
            (false, false) => Access::OnDisk,
        }
    }
}

/// What a format's reader makes of a file.
pub(crate) struct Imported {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The first value of each piece of recurrent state.
    pub states: Vec<Tensor>,
    pub program: Box<dyn Program>,
    /// The files beside the model that hold its weights, by the names that it gives them.
    pub external: BTreeMap<String, ModelFile>,
    /// Set after the format's reader, if the model is a decoder.
    pub cache: Option<CachePorts>,
}

impl Imported {
    /// The same ports, for another program.
    fn with_program(&self, program: Box<dyn Program>) -> Self {
        let Self { inputs, outputs, states, external, cache, .. } = self;
        Self {
            inputs: inputs.clone(),
            outputs: outputs.clone(),
            states: states.clone(),
            program,
            external: external.clone(),
            cache: cache.clone(),
        }
    }

    /// See [`Model::feeding`].
    fn feeding(&self, name: &str) -> Option<Self> {
        let (port, program) = self.program.feeding(name)?;
        let mut fed = self.with_program(program);
        fed.inputs.push(port);
        // States follow the inputs.
        let kept = fed.cache.iter_mut().filter(|cache| cache.capacity.is_some());
        kept.flat_map(|cache| &mut cache.entries).for_each(|entry| entry.past += 1);
        Some(fed)
    }
}

/// A model's operators, verified and ready to be turned into layers for any input shapes.
pub(crate) trait Program: Send + Sync {
    /// Given the inputs and then the states, returns the outputs and then the next states. The
    /// same shapes and the same answers from the tracer must give the same layers.
    fn trace(&self, tracer: &mut Tracer<'_>, inputs: &[TensorId]) -> Result<Vec<TensorId>>;

    /// Each output that is an input with some elements replaced, as the numbers of the two ports.
    fn scatters(&self) -> Vec<[usize; 2]> {
        Vec::new()
    }

    /// Each input whose buffer the caller gives to an output too, as the numbers of the two ports.
    fn in_place(&self) -> Vec<[usize; 2]> {
        Vec::new()
    }

    /// The inputs that have a default in the file, and are constants unless they are fed.
    fn optional_inputs(&self) -> Vec<Port> {
        Vec::new()
    }

    /// Makes an optional input a real one. Returns its port, and a program that takes it last.
    fn feeding(&self, _name: &str) -> Option<(Port, Box<dyn Program>)> {
        None
    }

    /// Fails unless it can be traced for other input shapes than the model declares.
    fn check_resizable(&self) -> Result<()> {
        bail!("only the inputs of a TFLite model can be resized")
    }
}

/// A verified model, whose input shapes may still be open. Cheap to clone.
#[derive(Clone)]
pub struct Model {
    imported: Arc<Imported>,
    metadata: Arc<ModelMetadata>,
    file: Option<ModelFile>,
    path: Option<PathBuf>,
    signature: Option<String>,
    logits_to_keep: Option<usize>,
    fed: Vec<String>,
    limits: Limits,
    /// The runtime's reading of the compiled file that this model stands for, if it does.
    compiled: Option<Arc<dyn Any + Send + Sync>>,
}

impl Model {
    /// Reads and verifies a file. Its format is told from its content.
    ///
    /// Weights stay on disk until a backend needs them. The model never computes with other bytes
    /// than its files have now: if they are overwritten, what needs them afterwards fails.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_file_with(path, &ImportOptions::default())
    }

    /// Like [`from_file`](Self::from_file), with options.
    pub fn from_file_with(path: impl AsRef<Path>, options: &ImportOptions) -> Result<Self> {
        let path = path.as_ref();
        let in_file = |cause: Error| Error::File { path: path.into(), cause: cause.into() };
        let vet = |head: &[u8]| Format::of(head, Some(path)).map(drop).map_err(in_file);
        let file = ModelFile::open(path, options.access(), vet)?;
        Self::read(file, Some(path), options).map_err(in_file)
    }

    /// Verifies a model that is in memory, and keeps `bytes` for its weights.
    pub fn from_bytes(
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
        options: &ImportOptions,
    ) -> Result<Self> {
        Self::read(ModelFile::from_bytes(bytes), None, options)
    }

    fn read(file: ModelFile, path: Option<&Path>, options: &ImportOptions) -> Result<Self> {
        let options = &ImportOptions { limits: options.fitted_limits(), ..options.clone() };
        let (imported, metadata) = import(&FileBytes::of(&file, &options.limits)?, path, options)?;
        Ok(Self {
            imported: Arc::new(imported),
            metadata: Arc::new(metadata),
            file: Some(file),
            path: path.map(Path::to_path_buf),
            signature: options.signature.clone(),
            logits_to_keep: options.logits_to_keep.filter(|&count| count > 0),
            fed: Vec::new(),
            limits: options.limits,
            compiled: None,
        })
    }

    pub(crate) fn without_file(imported: Imported) -> Self {
        Self {
            imported: Arc::new(imported),
            metadata: Arc::default(),
            file: None,
            path: None,
            signature: None,
            logits_to_keep: None,
            fed: Vec::new(),
            limits: capacity::fit(Limits::new()),
            compiled: None,
        }
    }

    /// The same model, held to other limits from now on.
    #[must_use]
    pub fn with_limits(self, limits: Limits) -> Self {
        Self { limits: capacity::fit(limits), ..self }
    }

    /// What the model may ask of the machine. Unless it was set, `total_bytes` has been fitted to
    /// the memory that this process may have.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// The signature that was chosen when the model was opened, if any.
    pub fn signature(&self) -> Option<&str> {
        self.signature.as_deref()
    }

    /// What the file says about the model: who made it, and any properties that its author added.
    pub fn metadata(&self) -> &ModelMetadata {
        &self.metadata
    }

    /// The inputs, in the model's order.
    pub fn inputs(&self) -> &[Port] {
        &self.imported.inputs
    }

    /// The inputs that the file gives a default: in ONNX, those that have an initializer. They are
    /// constants, unless [`feeding`](Self::feeding) makes inputs of them.
    pub fn optional_inputs(&self) -> Vec<Port> {
        self.imported.program.optional_inputs()
    }

    /// The same model with one of its [optional inputs](Self::optional_inputs) as a last input.
    /// The two share their weights.
    pub fn feeding(&self, name: &str) -> Result<Self> {
        let Some(imported) = self.imported.feeding(name) else {
            bail!("the model has no optional input `{name}`");
        };
        let fed = [&self.fed[..], &[name.into()]].concat();
        Ok(Self { imported: Arc::new(imported), fed, ..self.clone() })
    }

    /// The optional inputs that have been made inputs, in order.
    #[doc(hidden)]
    pub fn fed(&self) -> &[String] {
        &self.fed
    }

    /// The outputs, in the model's order.
    pub fn outputs(&self) -> &[Port] {
        &self.imported.outputs
    }

    /// The first value of each piece of state that the model carries from run to run.
    pub fn states(&self) -> &[Tensor] {
        &self.imported.states
    }

    /// How many tokens a session keeps, if the model was opened with [`ImportOptions::kv_cache`].
    pub fn kv_cache(&self) -> Option<usize> {
        self.cache_ports()?.capacity
    }

    /// How many tokens' logits it gives, if [`ImportOptions::logits_to_keep`] has limited them.
    pub fn logits_to_keep(&self) -> Option<usize> {
        self.logits_to_keep
    }

    /// Where a decoder has its cache. If a session keeps it, the pasts and presents are numbered on
    /// from the last input and the last output.
    #[doc(hidden)]
    pub fn cache_ports(&self) -> Option<&CachePorts> {
        self.imported.cache.as_ref()
    }

    /// The file that the model was read from, if any.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// What the model was read from, unless it was built in code.
    #[doc(hidden)]
    pub fn file(&self) -> Option<&ModelFile> {
        self.file.as_ref()
    }

    /// Each file beside the model that holds its weights, by the name that the model gives it.
    #[doc(hidden)]
    pub fn external_data(&self) -> impl Iterator<Item = (&str, &ModelFile)> {
        self.imported.external.iter().map(|(name, file)| (name.as_str(), file))
    }

    /// Fails if weights could not be read at some time since `start`. A backend whose request for
    /// weights failed is not told why, so the reason has to be fetched here.
    #[doc(hidden)]
    pub fn check_reads_since(&self, start: Instant) -> Result<()> {
        let mut files = self.file.iter().chain(self.imported.external.values());
        files.find_map(|file| file.failure_since(start)).map_or(Ok(()), Err)
    }

    /// Turns the model into layers for these tensors: the inputs, then the states.
    ///
    /// Returns the last stage, whose outputs are the model's and then the next states. Any earlier
    /// stages have been given to `evaluator`.
    ///
    /// A decoder can also be given all its [pasts](Self::cache_ports) and masks with room to spare,
    /// and last of all the length of the pasts as one `Int32`. The stage then serves every length.
    #[doc(hidden)]
    pub fn specialize(
        &self,
        inputs: &[TensorInfo],
        evaluator: &mut dyn Evaluator,
    ) -> Result<Stage> {
        let Imported { program, outputs, cache, .. } = &*self.imported;
        let mut names = Vec::from_iter(self.inputs().iter().map(|port| port.name.clone()));
        let cache = cache.as_ref().filter(|_| inputs.len() > names.len());
        let kept = cache.filter(|cache| cache.capacity.is_some());
        let states = kept.map_or(self.states().len(), |cache| cache.entries.len());
        names.extend((0..states).map(|index| format!("state {index}")));
        names.extend(cache.map(|_| "cache length".into()));
        let (needed, found) = (names.len(), inputs.len());
        ensure!(needed == found, "the model needs {needed} tensors, not {found}");
        let mut tracer = Tracer::new(evaluator, self.limits);
        let ids =
            std::iter::zip(names, inputs).map(|(name, info)| tracer.input(name, info.clone()));
        let mut ids = ids.collect::<Result<Vec<_>, _>>()?;
        let results = match cache.filter(|_| kept.is_none()).and_then(|it| Some((it, ids.pop()?))) {
            Some((cache, length)) => {
                padded::trace(&mut tracer, (&**program, outputs), cache, ids, length)?
            }
            None => program.trace(&mut tracer, &ids)?,
        };
        let mut stage = tracer.finish(&results)?;
        match cache {
            Some(cache) => {
                stage.update_in_place(cache.entries.iter().map(|it| [it.past, it.present]))
            }
            None => stage.update_in_place(program.in_place().into_iter()),
        }
        Ok(stage)
    }
}

enum Format {
    Tflite,
    Onnx,
}

impl Format {
    /// Tells the format from the first bytes, whatever the file is called.
    fn of(bytes: &[u8], path: Option<&Path>) -> Result<Self> {
        if tflite::recognizes(bytes) {
            Ok(Self::Tflite)
        } else if let Some(what) = mistake::failed_download(bytes).or(mistake::other_format(bytes))
        {
            bail!("this is {what}");
        } else if onnx::recognizes(bytes) {
            Ok(Self::Onnx)
        } else {
            Err(mistake::unknown(bytes, path))
        }
    }
}

fn import(
    file: &FileBytes,
    path: Option<&Path>,
    options: &ImportOptions,
) -> Result<(Imported, ModelMetadata)> {
    let budget = Budget::new(options.limits);
    let (mut imported, metadata) = match Format::of(file.bytes(), path)? {
        Format::Tflite => {
            (tflite::import(file, options, &budget)?, tflite::metadata(file, options))
        }
        Format::Onnx => (onnx::import(file, path, options, &budget)?, onnx::metadata(file)),
    };
    // No run depends on metadata, so invalid metadata only gives a warning.
    let metadata = metadata.unwrap_or_else(|error| {
        tracing::warn!("the model's description cannot be used: {error}");
        ModelMetadata::default()
    });
    if let Some(count @ 1..) = options.logits_to_keep {
        imported = last_logits::keep(imported.into(), count)?;
    }
    match options.kv_cache {
        Some(capacity) => {
            imported = kv_cache::keep(imported.into(), capacity).map_err(Error::in_kv_cache)?;
        }
        None => imported.cache = CachePorts::fed(&imported),
    }
    check_inputs(&imported.inputs, &options.limits)?;
    Ok((imported, metadata))
}

/// Callers allocate inputs from these shapes, so they are checked against the limits at once.
fn check_inputs(inputs: &[Port], limits: &Limits) -> Result<()> {
    let (budget, mut input_bytes) = (Budget::new(*limits), 0usize);
    for port in inputs {
        let info = port.info(&port.least_shape());
        budget.check_tensor(&port.name, &info)?;
        info.validate().map_err(|error| Error::from(error).in_tensor(&port.name))?;
        input_bytes = input_bytes.saturating_add(info.byte_size());
    }
    Ok(limits.check(Limit::TotalBytes, input_bytes, "holding the inputs")?)
}

impl From<Graph> for Model {
    fn from(graph: Graph) -> Self {
        Self::without_file(crate::built::import(graph))
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("path", &self.path)
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
