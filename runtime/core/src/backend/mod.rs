//! The host's side of the ABI: safe types over a plugin's entries.
//!
//! A [`PluginTable`] is a plugin's entry points. A [`Backend`] is one instance that was created
//! from a table, and a [`BackendNetwork`] is that instance's object for one network.
//!
//! Nothing else in the runtime calls a plugin. Each `unsafe` call of an entry is sound if the
//! plugin keeps the contract in `tenon-abi`; the comments say how the host keeps its own part.

mod call;
mod description;
mod executor;
mod handle;
mod instance;
mod limits;
mod loss;
mod network;
mod optimize;
pub(crate) mod options;
mod pool;
mod request;
mod services;
mod table;
mod workload;

pub(crate) use call::Outcome;
pub(crate) use description::declares;
pub use description::{BackendDescription, OptionDescription, OptionKind, Origin};
pub use executor::Executor;
pub(crate) use executor::with_executor;
pub(crate) use handle::Handle;
pub(crate) use instance::{Backend, Environment};
pub(crate) use limits::{Budget as DeviceBudget, Reservation};
pub(crate) use loss::{HelperMemory, HelperProcess};
pub(crate) use network::{Acquisition, BackendNetwork};
pub(crate) use optimize::Substitution;
pub(crate) use pool::Pool;
pub(crate) use request::{CompileControl, ProgressCallback};
pub(crate) use services::log_for;
pub(crate) use table::{PluginTable, is_id};
pub(crate) use workload::{BackendEvent, Buffers, RunControl, Workload, edge_bytes};

use tenon_abi::Void;

/// Why a backend did not start.
#[derive(Debug, thiserror::Error)]
pub(crate) enum StartFailure {
    /// It is passed over, for this reason.
    #[error("{0}")]
    Unusable(String),
    /// It crashed or hung in its helper process.
    #[error("{0}")]
    Died(String),
    /// The fault is the caller's or the system's, not the plugin's.
    #[error(transparent)]
    Fatal(#[from] crate::Error),
}

/// A plugin's object, which the host only ever hands back.
#[derive(Clone, Copy)]
struct Object(*mut Void);

// SAFETY: the contract lets any thread pass it, except for backends that `Caller` keeps on one.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

/// For an entry that was checked to be there when the backend was created.
fn required<F>(entry: Option<F>) -> Outcome<F> {
    entry.ok_or_else(|| tenon_plugin::Error::unsupported("its table lacks that entry"))
}
