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
//! Use the threads that `TenonServices` lends. A library with a thread pool of its own may keep
//! that pool: size it by `thread_count`, and stop it in `destroy`.
//!
//! The host may fork, and the child has none of the plugin's own threads. An instance that has
//! neither a queue nor tensor handles is still called there, so it must not wait for such threads.
//! An instance that has either is neither called nor destroyed in the child, unless it declares
//! the property `fork_safe`.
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
