//! Where the time of a session's latest run went.

use std::ffi::c_char;
use std::time::Duration;

use tenon::{EventKind, ProfileEvent};

use crate::arguments::Store;

/// A whole subgraph, as the runtime timed it.
pub const TENON_PROFILE_SUBGRAPH: u32 = 1;
/// A layer, with whatever was fused into it, as its backend timed it.
pub const TENON_PROFILE_LAYER: u32 = 2;
/// A copy of a tensor.
pub const TENON_PROFILE_COPY: u32 = 3;
/// Anything else that a backend reported.
pub const TENON_PROFILE_BACKEND: u32 = 4;
/// Compiling for shapes that the network had not met.
pub const TENON_PROFILE_PLANNING: u32 = 5;

/// Something that took time in a run. It belongs to its session, and may grow.
#[repr(C)]
pub struct Event {
    /// One of `TENON_PROFILE_*`.
    pub kind: u32,
    /// The name of the subgraph, layer, tensor or event.
    pub name: *const c_char,
    /// What a backend calls a layer's step, or the direction of a copy.
    pub detail: *const c_char,
    /// The backend's id, or "" if the runtime did the work.
    pub backend: *const c_char,
    /// When it began, from the start of the run.
    pub start_ns: u64,
    /// How long it took.
    pub duration_ns: u64,
}

impl Event {
    pub(super) fn new(event: &ProfileEvent, store: &mut Store) -> Self {
        let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        Self {
            kind: match event.kind {
                EventKind::Subgraph => TENON_PROFILE_SUBGRAPH,
                EventKind::Layer => TENON_PROFILE_LAYER,
                EventKind::Copy => TENON_PROFILE_COPY,
                EventKind::Planning => TENON_PROFILE_PLANNING,
                _ => TENON_PROFILE_BACKEND,
            },
            name: store.text(&*event.name),
            detail: store.text(&*event.detail),
            backend: store.text(&*event.backend),
            start_ns: nanoseconds(event.start),
            duration_ns: nanoseconds(event.duration),
        }
    }
}
