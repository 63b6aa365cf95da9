//! Everything that can go wrong.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use tenon_graph::SourceNode;

use crate::{Limit, Refusal};

/// The result of anything that the runtime does.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why the runtime did not do what it was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model cannot be read, or does not work out at these shapes.
    #[error(transparent)]
    Model(tenon_import::Error),
    /// A tensor or graph is invalid.
    #[error(transparent)]
    Graph(#[from] tenon_graph::Error),
    /// An option, a backend's name or a steering rule is wrong.
    #[error("{0}")]
    Setting(String),
    /// The tensors of a run do not fit the model.
    #[error("{0}")]
    Binding(String),
    /// No backend that was allowed to takes these layers.
    #[error("no backend runs these layers:{}{}", list(.layers), .advice)]
    #[non_exhaustive]
    Unplaced {
        /// Every such layer.
        layers: Vec<UnplacedLayer>,
        /// What would help, on a line of its own, or nothing.
        advice: String,
    },
    /// A backend failed.
    #[error("backend {backend}: {cause}")]
    #[non_exhaustive]
    Backend {
        /// Its id.
        backend: String,
        /// What it said.
        cause: tenon_plugin::Error,
    },
    /// A run would put more tokens in a session's key-value cache than it has room for. The cache is
    /// as it was.
    #[error(
        "the key-value cache holds {length} of at most {capacity} tokens, and has no room for \
         {added} more; truncate or reset it, or raise `kv-cache`"
    )]
    #[non_exhaustive]
    CacheFull {
        /// The tokens that it holds.
        length: usize,
        /// The tokens that the run was given.
        added: usize,
        /// The most that it can hold.
        capacity: usize,
    },
    /// The run or load was cancelled, or its deadline passed.
    #[error("cancelled")]
    Cancelled,
    /// The network may not compile inside a run, and has no plan for these inputs.
    #[error(
        "nothing is prepared for the inputs {0}; call `prepare` or `plans_for` with them first"
    )]
    NotPrepared(String),
    /// A session's state is gone, for this reason. Its runs fail until it is reset.
    #[error("the session's state is lost, since {0}; reset the session and feed it again")]
    StateLost(String),
    /// What was asked needs shapes that are not known yet.
    #[error("{0}")]
    ShapesUnknown(String),
    /// The system refused memory.
    #[error("out of memory: cannot allocate {0} bytes of working memory")]
    OutOfMemory(usize),
    /// A memory strategy gave an invalid layout.
    #[error("the memory strategy is wrong: {0}")]
    MemoryStrategy(String),
    /// A compiled file cannot be written or used.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    CompiledFile {
        /// The file, or `<compiled bytes>` for a compiled model in memory.
        path: PathBuf,
        /// Why not.
        reason: String,
    },
    /// A placement file cannot be written or used.
    #[error("{}: {reason}", path.display())]
    #[non_exhaustive]
    PlacementFile {
        /// The file.
        path: PathBuf,
        /// Why not.
        reason: String,
    },
    /// The system refused a thread or a mapping.
    #[error("{0}")]
    System(String),
    /// One of the host's callbacks panicked with this message, or the runtime itself did. A
    /// backend's panic is its own [`Error::Backend`].
    #[error("panicked: {0}")]
    Panic(String),
}

impl Error {
    /// The limit that the model has passed, if that is what went wrong.
    pub fn limit(&self) -> Option<Limit> {
        match self.graph_error()? {
            &tenon_graph::Error::Limit { limit, .. } => Some(limit),
            _ => None,
        }
    }

    /// The nodes at fault, each once and in order, or none if the error is not about nodes.
    ///
    /// A refused layer counts against the node that it was made from. The nodes that were fused
    /// into that layer are not listed, since a backend may take them without it.
    #[doc(hidden)]
    pub fn refused_nodes(&self) -> Vec<RefusedNode> {
        let refused = |layer: &UnplacedLayer| {
            let reasons = Vec::from_iter(layer.refusals.iter().map(Refusal::to_string));
            Some((layer.sources.first()?.index, reasons.join("; ")))
        };
        let reasons: BTreeMap<_, _> = match self {
            Self::Unplaced { layers, .. } => layers.iter().filter_map(refused).collect(),
            Self::Model(tenon_import::Error::Node { index: Some(index), cause, .. }) => {
                [(*index, cause.to_string())].into()
            }
            Self::Model(tenon_import::Error::Unsupported(nodes)) => {
                nodes.iter().filter_map(|node| Some((node.index?, node.reason.clone()))).collect()
            }
            _ => BTreeMap::new(),
        };
        reasons.into_iter().map(|(index, reason)| RefusedNode { index, reason }).collect()
    }

    /// Whether the system or a device refused memory, to the runtime or to a backend.
    pub fn is_out_of_memory(&self) -> bool {
        match self {
            Self::OutOfMemory(_) => true,
            Self::Backend { cause, .. } => cause.kind() == tenon_plugin::ErrorKind::OutOfMemory,
            _ => matches!(self.graph_error(), Some(tenon_graph::Error::OutOfMemory(_))),
        }
    }

    fn graph_error(&self) -> Option<&tenon_graph::Error> {
        use tenon_import::Error::{File, Graph, Node};
        fn within(error: &tenon_import::Error) -> Option<&tenon_graph::Error> {
            match error {
                File { cause, .. } | Node { cause, .. } => within(cause),
                Graph(error) => Some(error),
                _ => None,
            }
        }
        match self {
            Self::Model(error) => within(error),
            Self::Graph(error) => Some(error),
            _ => None,
        }
    }
}

/// A layer that no backend takes.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnplacedLayer {
    /// Its name.
    pub name: String,
    /// Its kind, with the operator's name if it is a custom one.
    pub kind: String,
    /// Why each backend refused.
    pub refusals: Vec<Refusal>,
    /// The model's nodes that it computes, as in [`Layer::sources`](tenon_graph::Layer::sources).
    pub sources: Vec<SourceNode>,
}

/// A node that keeps a model from being loaded.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RefusedNode {
    /// Its position in the model's main graph, as in [`SourceNode::index`].
    pub index: usize,
    /// What each backend said, or why the node cannot be turned into layers.
    pub reason: String,
}

/// The importer calls back into the runtime, whose errors then return through it.
impl From<tenon_import::Error> for Error {
    fn from(error: tenon_import::Error) -> Self {
        use tenon_import::Error::{Evaluation, Node};
        fn is_ours(error: &tenon_import::Error) -> bool {
            match error {
                Node { cause, .. } => is_ours(cause),
                Evaluation(cause) => cause.is::<Error>(),
                _ => false,
            }
        }
        match error {
            Node { cause, .. } if is_ours(&cause) => (*cause).into(),
            Evaluation(cause) => match cause.downcast() {
                Ok(ours) => *ours,
                Err(cause) => Self::Model(Evaluation(cause)),
            },
            error => Self::Model(error),
        }
    }
}

impl From<Error> for tenon_import::Error {
    fn from(error: Error) -> Self {
        Self::Evaluation(error.into())
    }
}

/// One line for each kind and set of reasons, however many layers share it.
fn list(layers: &[UnplacedLayer]) -> String {
    let mut groups: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for UnplacedLayer { name, kind, refusals, .. } in layers {
        let reasons: Vec<_> = refusals.iter().map(Refusal::to_string).collect();
        groups.entry((kind, reasons.join("; "))).or_default().push(name);
    }
    let mut text = String::new();
    for ((kind, reasons), names) in groups {
        let more =
            if names.len() > 1 { format!(" and {} more", names.len() - 1) } else { String::new() };
        let _ = write!(text, "\n  {kind} at `{}`{more} ({reasons})", names[0]);
    }
    text
}
