//! A backend's part in the life of a network.

use abi_stable::StableAbi;

use crate::{TenonMessage, TenonStatus, Void};

/// A load begins. Failing keeps this backend out of the network.
pub const TENON_EVENT_BEFORE_LOAD: u32 = 1;
/// The load has ended, well or not. One follows every `TENON_EVENT_BEFORE_LOAD`.
pub const TENON_EVENT_AFTER_LOAD: u32 = 2;
/// A loaded network is about to go. No run is in progress.
pub const TENON_EVENT_BEFORE_UNLOAD: u32 = 3;
/// Everything of the network has been destroyed.
pub const TENON_EVENT_AFTER_UNLOAD: u32 = 4;
/// A run has ended, well or not.
pub const TENON_EVENT_AFTER_RUN: u32 = 5;

/// Contexts, per-network state and the memory manager.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct TenonNetworkBlock {
    /// Tells of a `TENON_EVENT_*` in each network that lists this backend. `outcome` is how the
    /// load or run ended. Unknown events are to be ignored.
    pub notify: Option<
        unsafe extern "C" fn(
            backend: *mut Void,
            event: u32,
            network_id: u64,
            outcome: TenonStatus,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Makes the backend's state for one network. All of the network's workloads and handles, at
    /// every input shape, are made from this object, so it is the place for packed weights. If this
    /// entry is null, the entries that take a `network` get the instance from `create` instead.
    pub create_network: Option<
        unsafe extern "C" fn(
            backend: *mut Void,
            network_id: u64,
            network: *mut *mut Void,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Called after the network's workloads and handles have been destroyed.
    pub destroy_network: Option<unsafe extern "C" fn(network: *mut Void)>,
    /// Called before the first working memory is set up for a run, and again after a release.
    pub acquire_memory: Option<
        unsafe extern "C" fn(network: *mut Void, message: *const TenonMessage) -> TenonStatus,
    >,
    /// Follows each acquisition, when no run is in progress and the only handles left are those
    /// over callers' memory.
    pub release_memory: Option<unsafe extern "C" fn(network: *mut Void)>,
}
