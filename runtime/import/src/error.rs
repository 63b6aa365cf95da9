//! Why a model cannot be read or specialized.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::path::PathBuf;

/// [`Error::Invalid`] with a formatted reason.
macro_rules! invalid {
    ($($reason:tt)*) => {
        $crate::Error::invalid(format_args!($($reason)*))
    };
}

/// Returns [`Error::Invalid`] with a formatted reason.
macro_rules! bail {
    ($($reason:tt)*) => {
        return Err($crate::error::invalid!($($reason)*))
    };
}

/// Bails unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($reason:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!($($reason)*);
        }
    }};
}

pub(crate) use {bail, ensure, invalid};

/// What to do about nodes that ONNX Runtime has and Tenon lacks.
pub const PROVIDER_ADVICE: &str = "ONNX Runtime can run such nodes, and give the others to Tenon's \
    execution provider, TenonExecutionProvider; see docs/onnx-runtime.md";

/// The result of reading or specializing a model.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model cannot be read or specialized.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be read, or has changed since the model was opened.
    #[error("cannot read {}: {cause}", path.display())]
    #[non_exhaustive]
    Io {
        /// The file.
        path: PathBuf,
        /// What the system said.
        cause: std::io::Error,
    },
    /// Something is wrong with the model in this file.
    #[error("{}: {cause}", path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong.
        cause: Box<Error>,
    },
    /// The content is no model, or contradicts itself or the inputs.
    #[error("{0}")]
    Invalid(String),
    /// Every node that Tenon cannot run.
    #[error("the model uses what Tenon does not support:{}", list(.0))]
    Unsupported(Vec<Unsupported>),
    /// One node cannot be turned into layers.
    #[error("node `{name}` ({operator}): {cause}")]
    #[non_exhaustive]
    Node {
        /// The node's name.
        name: String,
        /// Its operator, as the format spells it.
        operator: String,
        /// Its [index](tenon_graph::SourceNode::index), unless the fault was found while the file
        /// was being read.
        index: Option<usize>,
        /// What is wrong.
        cause: Box<Error>,
    },
    /// A session cannot keep this model's key-value cache.
    #[error("its key-value cache cannot be kept: {0}. Without `kv-cache`, the caller feeds it")]
    KvCache(Box<Error>),
    /// A layer or tensor is invalid.
    #[error(transparent)]
    Graph(#[from] tenon_graph::Error),
    /// The [`Evaluator`](crate::Evaluator) failed.
    #[error(transparent)]
    #[doc(hidden)]
    Evaluation(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// The reason is truncated, since names and lists from the file can have any length.
    pub(crate) fn invalid(reason: fmt::Arguments) -> Self {
        let mut text = Brief(String::new());
        if text.write_fmt(reason).is_err() {
            text.0.push('…');
        }
        Self::Invalid(text.0)
    }

    /// Whether a limit was exceeded or memory ran out, as opposed to the model being invalid.
    pub(crate) fn is_exhaustion(&self) -> bool {
        use tenon_graph::Error::{Limit, OutOfMemory};
        matches!(self, Self::Graph(Limit { .. } | OutOfMemory(_)))
    }

    pub(crate) fn in_tensor(self, name: &str) -> Self {
        if self.is_exhaustion() { self } else { invalid!("tensor `{name}`: {self}") }
    }

    /// Says that this is why a cache cannot be kept, unless the model is not at fault.
    pub(crate) fn in_kv_cache(self) -> Self {
        let cause = if let Self::Node { cause, .. } = &self { cause } else { &self };
        if cause.is_exhaustion() || matches!(cause, Self::Evaluation(_) | Self::Io { .. }) {
            return self;
        }
        Self::KvCache(self.into())
    }

    /// Names the node at fault, unless one inside it is named already.
    pub(crate) fn in_node(self, name: &str, operator: &str, index: Option<usize>) -> Self {
        match self {
            Self::Node { .. } => self,
            _ => Self::Node {
                name: name.into(),
                operator: operator.into(),
                index,
                cause: self.into(),
            },
        }
    }
}

/// A string with a maximum length.
struct Brief(String);

impl Write for Brief {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const MAX_BYTES: usize = 2000;
        let end = text.floor_char_boundary(MAX_BYTES - self.0.len());
        self.0.push_str(&text[..end]);
        if end == text.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

/// A node that Tenon cannot run.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unsupported {
    /// The node's name.
    pub node: String,
    /// Its operator, as the format spells it.
    pub operator: String,
    /// What about it is unsupported.
    pub reason: String,
    /// Its [index](tenon_graph::SourceNode::index), if it is a node of an ONNX model.
    pub index: Option<usize>,
    pub(crate) is_onnx: bool,
}

impl Unsupported {
    /// Fails with `reason` if it must end the load at once: exhaustion, or an error in a subgraph.
    pub(crate) fn new(node: &str, operator: &str, reason: Error) -> Result<Self> {
        if reason.is_exhaustion() || matches!(reason, Error::Node { .. }) {
            return Err(reason.in_node(node, operator, None));
        }
        let (node, operator, reason) = (node.into(), operator.into(), reason.to_string());
        Ok(Self { node, operator, reason, index: None, is_onnx: false })
    }
}

/// One line for each operator and reason, however many nodes share it.
fn list(nodes: &[Unsupported]) -> String {
    const NAMES_SHOWN: usize = 3;
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for Unsupported { node, operator, reason, .. } in nodes {
        groups.entry((operator, reason)).or_default().push(format!("`{node}`"));
    }
    let mut text = String::new();
    for ((operator, reason), mut names) in groups {
        if names.len() > NAMES_SHOWN {
            let hidden = names.drain(NAMES_SHOWN..).count();
            names.push(format!("and {hidden} more"));
        }
        let _ = write!(text, "\n  {operator}: {reason} (at {})", names.join(", "));
    }
    if nodes.iter().any(|node| node.is_onnx) {
        let _ = write!(text, "\n{PROVIDER_ADVICE}");
    }
    text
}
