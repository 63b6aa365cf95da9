//! Errors, which cross the ABI as a status and a message.

use tenon_abi as abi;

/// The result of a call into a backend.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What kind of failure an [`Error`] is. The host acts on it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[repr(i32)]
pub enum ErrorKind {
    /// Any failure without a kind of its own.
    Failed = abi::TENON_FAILED,
    /// The backend cannot do this, and another may be asked.
    Unsupported = abi::TENON_UNSUPPORTED,
    /// The hardware or its driver is absent.
    Unavailable = abi::TENON_UNAVAILABLE,
    /// The device is taken; the same call may succeed later.
    Busy = abi::TENON_BUSY,
    /// Host or device memory ran out.
    OutOfMemory = abi::TENON_OUT_OF_MEMORY,
    /// The device is gone, with everything on it.
    DeviceLost = abi::TENON_DEVICE_LOST,
    /// The caller cancelled, or its deadline passed.
    Cancelled = abi::TENON_CANCELLED,
    /// The compiled bytes do not suit this backend. The host compiles again if it can.
    Stale = abi::TENON_STALE,
}

/// Why a backend did not do what it was asked. The message reaches the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// Layers of a subgraph that a compiler gives up, with its reasons.
    handed_back: Box<[(Vec<u32>, String)]>,
}

impl Error {
    /// An error of any kind.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), handed_back: Box::default() }
    }

    /// An [`ErrorKind::Failed`].
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// An [`ErrorKind::Unsupported`].
    pub fn unsupported(reason: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, reason)
    }

    /// What kind of failure this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Says that a run failed in the layer with this index in the subgraph. The host then names
    /// that layer, and the inputs that its values came from. [`Sequence`](crate::Sequence) does
    /// this for its steps.
    #[must_use]
    pub fn in_layer(self, index: usize) -> Self {
        if self.kind != ErrorKind::Failed || self.layer().is_some() {
            return self;
        }
        Self::failed(format!("layer {index}: {}", self.message))
    }

    /// The index that [`in_layer`](Self::in_layer) gave, and the rest of the message.
    #[doc(hidden)]
    pub fn layer(&self) -> Option<(usize, &str)> {
        let (index, rest) = self.message.strip_prefix("layer ")?.split_once(": ")?;
        Some((index.parse().ok()?, rest))
    }

    /// For the host: the refusal of a compiler that has handed these layers back.
    #[doc(hidden)]
    pub fn handing_back(layers: Vec<(Vec<u32>, String)>) -> Self {
        let reason = layers.first().map_or("", |(_, reason)| reason);
        let refusal = Self::unsupported(format!("it hands back layers: {reason}"));
        Self { handed_back: layers.into(), ..refusal }
    }

    /// What [`handing_back`](Self::handing_back) was given.
    #[doc(hidden)]
    pub fn handed_back(&self) -> &[(Vec<u32>, String)] {
        &self.handed_back
    }

    pub(crate) fn cancelled() -> Self {
        Self::new(ErrorKind::Cancelled, "cancelled")
    }
}

impl From<tenon_graph::Error> for Error {
    fn from(error: tenon_graph::Error) -> Self {
        let kind = match error {
            tenon_graph::Error::OutOfMemory(_) => ErrorKind::OutOfMemory,
            _ => ErrorKind::Failed,
        };
        Self::new(kind, error.to_string())
    }
}
