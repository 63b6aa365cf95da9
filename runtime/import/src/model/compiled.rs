//! The model that a compiled file stands for. It has ports and states, but no operators to trace.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use tenon_graph::{Limits, Tensor, TensorId};

use super::{Imported, Model, Program, check_inputs};
use crate::error::bail;
use crate::tracer::Tracer;
use crate::{ModelFile, ModelMetadata, Port, Result};

/// What a compiled file says of the model that it was made from. Its ports have fixed shapes.
#[doc(hidden)]
#[allow(missing_docs)]
pub struct Interface {
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    pub states: Vec<Tensor>,
    pub metadata: ModelMetadata,
    pub signature: Option<String>,
    pub logits_to_keep: Option<usize>,
}

impl Model {
    /// The model of the compiled file `file`. The runtime gets `content` back when it loads it.
    #[doc(hidden)]
    pub fn of_compiled(
        interface: Interface,
        (file, path): (ModelFile, Option<&Path>),
        content: Arc<dyn Any + Send + Sync>,
        limits: Limits,
    ) -> Result<Self> {
        let Interface { inputs, outputs, states, metadata, signature, logits_to_keep } = interface;
        check_inputs(&inputs, &limits)?;
        let (program, external) = (Box::new(NoOperators), BTreeMap::new());
        Ok(Self {
            imported: Arc::new(Imported {
                inputs,
                outputs,
                states,
                program,
                external,
                cache: None,
            }),
            metadata: Arc::new(metadata),
            file: Some(file),
            path: path.map(Path::to_path_buf),
            signature,
            logits_to_keep,
            fed: Vec::new(),
            limits,
            compiled: Some(content),
        })
    }

    /// Whether it came from a compiled file, and so runs only as it was compiled.
    pub fn is_compiled(&self) -> bool {
        self.compiled.is_some()
    }

    /// What [`of_compiled`](Self::of_compiled) was given.
    #[doc(hidden)]
    pub fn compiled_content(&self) -> Option<&Arc<dyn Any + Send + Sync>> {
        self.compiled.as_ref()
    }
}

struct NoOperators;

impl Program for NoOperators {
    fn trace(&self, _: &mut Tracer<'_>, _: &[TensorId]) -> Result<Vec<TensorId>> {
        bail!("a compiled file holds only the plan that it was compiled with; use the model itself")
    }

    fn check_resizable(&self) -> Result<()> {
        bail!("a compiled file has fixed shapes; compile the model for this shape")
    }
}
