//! The caller's settings that bear on placement.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tenon_plugin::{Error, ErrorKind};

use super::{Preferences, Selector};
use crate::Result;
use crate::backend::Backend;

/// A pin or a ban.
#[derive(Clone)]
pub(crate) struct SteeringRule {
    pub layers: Selector,
    pub backend: String,
    /// Whether it has selected a layer, or has had its warning. Clones of the options share this,
    /// since a host loads many partitions with them, and tuning loads a model many times.
    pub is_accounted_for: Arc<AtomicBool>,
}

impl SteeringRule {
    pub fn new(layers: Selector, backend: String) -> Self {
        Self { layers, backend, is_accounted_for: Arc::default() }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Policy {
    pub pins: Vec<SteeringRule>,
    pub bans: Vec<SteeringRule>,
    pub preferences: Arc<Preferences>,
    /// The placement file that the preferences come from.
    pub file: Option<PathBuf>,
    /// Overrides what the backends declare.
    pub min_subgraph_size: Option<usize>,
    pub strict: bool,
    /// Whether `CpuRef` takes what the backends refuse in plans that are made after the load.
    pub has_last_resort: bool,
    /// Whether a CPU backend that is not listed takes the adapters that the listed ones refuse.
    pub has_cpu_adapters: bool,
    /// Whether such a backend takes at least the conversions between `Uint8` and `Int8`.
    pub has_cpu_conversions: bool,
    /// Whether the load is for a compiled file.
    pub is_ahead: bool,
    /// Whether each layer is a subgraph of its own, so that its outputs can be observed.
    pub is_layer_by_layer: bool,
}

impl Policy {
    /// Whether it is an error, and not a warning, that a backend cannot be used.
    pub fn needs_every_backend(&self) -> bool {
        self.strict || self.is_ahead
    }

    /// Warns that a backend cannot do `action`. For a compiled file that is an error, since the
    /// file would silently do without the backend wherever it is loaded.
    pub fn go_on_without(&self, backend: &Backend, action: &str, cause: &Error) -> Result<()> {
        let message = format!("cannot {action}: {cause}");
        if self.is_ahead {
            let message = format!("{message}; to compile without it, leave it out of the backends");
            return Err(backend.error(Error::new(cause.kind(), message)));
        }
        // The death of a helper process has had its warning.
        if !(backend.description.isolated && cause.kind() == ErrorKind::DeviceLost) {
            tracing::warn!(backend = &*backend.id, "{message}");
        }
        Ok(())
    }
}
