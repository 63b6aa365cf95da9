//! A model, whatever its format.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_graph::{Graph, Tensor, TensorId, TensorInfo};

use crate::file::FileBytes;
use crate::tracer::Tracer;
use crate::{Error, Evaluator, Port, Result, Stage};

/// How a model is read.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ImportOptions {
    /// Reads files into memory rather than mapping them. Set it if they may be overwritten while
    /// the model is in use.
    pub copy: bool,
    /// Which signature of a TFLite model is run, instead of its first subgraph.
    pub signature: Option<String>,
}

/// What a format's reader makes of a file.
pub(crate) struct Imported {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// The first value of each piece of recurrent state.
    pub states: Vec<Tensor>,
    pub program: Box<dyn Program>,
}

/// A model's operators, verified and ready to be turned into layers for any input shapes.
pub(crate) trait Program: Send + Sync {
    /// Given the inputs and then the states, returns the outputs and then the next states. The
    /// same shapes and the same answers from the tracer must give the same layers.
    fn trace(&self, tracer: &mut Tracer<'_>, inputs: &[TensorId]) -> Result<Vec<TensorId>>;
}

/// A verified model, whose input shapes may still be open. Cheap to clone.
#[derive(Clone)]
pub struct Model {
    imported: Arc<Imported>,
    content: Option<FileBytes>,
    path: Option<PathBuf>,
}

impl Model {
    /// Maps and verifies a file. Its format is told from its content.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::from_file_with(path, &ImportOptions::default())
    }

    /// Like [`from_file`](Self::from_file), with options.
    pub fn from_file_with(path: impl AsRef<Path>, options: &ImportOptions) -> Result<Self> {
        let path = path.as_ref();
        Self::read(FileBytes::open(path, options.copy)?, Some(path), options)
            .map_err(|cause| Error::File { path: path.into(), cause: cause.into() })
    }

    /// Verifies a model that is in memory, and keeps `bytes` for its weights.
    pub fn from_bytes(
        bytes: impl AsRef<[u8]> + Send + Sync + 'static,
        options: &ImportOptions,
    ) -> Result<Self> {
        Self::read(FileBytes::new(bytes), None, options)
    }

    fn read(content: FileBytes, path: Option<&Path>, options: &ImportOptions) -> Result<Self> {
        let imported = Arc::new(crate::format::import(&content, path, options)?);
        Ok(Self { imported, content: Some(content), path: path.map(Path::to_path_buf) })
    }

    pub(crate) fn without_file(imported: Imported) -> Self {
        Self { imported: Arc::new(imported), content: None, path: None }
    }

    /// The inputs, in the model's order.
    pub fn inputs(&self) -> &[Port] {
        &self.imported.inputs
    }

    /// The outputs, in the model's order.
    pub fn outputs(&self) -> &[Port] {
        &self.imported.outputs
    }

    /// The first value of each piece of state that the model carries from run to run.
    pub fn states(&self) -> &[Tensor] {
        &self.imported.states
    }

    /// The file that the model was read from, if any.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The bytes that the model was read from, unless it was built in code.
    pub fn content(&self) -> Option<&[u8]> {
        self.content.as_ref().map(FileBytes::bytes)
    }

    /// Turns the model into layers for these tensors: the inputs, then the states.
    ///
    /// Returns the last stage, whose outputs are the model's and then the next states. Any earlier
    /// stages have been given to `evaluator`.
    pub fn specialize(
        &self,
        inputs: &[TensorInfo],
        evaluator: &mut dyn Evaluator,
    ) -> Result<Stage> {
        let states = (0..self.states().len()).map(|index| format!("state {index}"));
        let names: Vec<_> = self.inputs().iter().map(|p| p.name.clone()).chain(states).collect();
        if names.len() != inputs.len() {
            let (needed, found) = (names.len(), inputs.len());
            return Err(Error::Invalid(format!("the model needs {needed} tensors, not {found}")));
        }
        let mut tracer = Tracer::new(evaluator);
        let ids =
            std::iter::zip(names, inputs).map(|(name, info)| tracer.input(name, info.clone()));
        let ids = ids.collect::<Result<Vec<_>, _>>()?;
        let outputs = self.imported.program.trace(&mut tracer, &ids)?;
        tracer.finish(&outputs)
    }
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
