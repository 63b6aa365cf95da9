//! Cancels transposes and reshapes, such as those between NCHW and NHWC around each convolution.
//!
//! Adjacent transposes and reshapes are merged during a sweep (`merge`). Where other layers lie
//! between two transposes, a whole region of layers changes its layout at once: `survey` finds the
//! regions, `choose` picks their layouts and `arrange` rewrites their layers. Pushing a transpose
//! past one layer at a time would duplicate it at each branch, with no promise that the copies
//! cancel later.

mod arrange;
mod choose;
mod merge;
mod shuffle;
mod survey;
mod view;

pub(super) use arrange::is_movable;
pub(super) use choose::Layouts;
pub(super) use merge::Merger;
pub(super) use shuffle::{unwrap_shuffle, wrap_shuffle};
pub(super) use view::{View, is_view};
