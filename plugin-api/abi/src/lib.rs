//! The C contract between Tenon and its backends. `include/tenon_plugin.h` is generated from it.
//!
//! A plugin exports one function, `tenon_plugin_entry`, which returns a [`TenonPlugin`].
//!
//! Unless an entry says otherwise:
//!
//! - a pointer is borrowed until the call returns, and is not null;
//! - text is UTF-8 and ends in a zero byte;
//! - an entry may be called from any thread, and from several at once;
//! - whoever allocates, frees, and nothing unwinds out of a call;
//! - an entry that fails gives a reason to its `TenonMessage` and leaves nothing to destroy.
//!
//! A released struct never changes. The table grows by a block at its end. A struct that begins
//! with its `size` grows by becoming the first member of a longer struct, and `size` then covers
//! the longer struct.

mod compile;
mod graph;
mod instance;
mod memory;
mod network;
mod run;
mod services;
mod status;
mod table;

pub use compile::*;
pub use graph::*;
pub use instance::*;
pub use memory::*;
pub use network::*;
pub use run::*;
pub use services::*;
pub use status::*;
pub use table::*;

/// C's `void`, which abi_stable has no layout for.
#[repr(C)]
#[derive(abi_stable::StableAbi)]
pub struct Void(u8);
