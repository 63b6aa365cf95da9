//! The table that a plugin hands to the host.

use std::ffi::c_char;

use abi_stable::StableAbi;
use abi_stable::type_layout::TypeLayout;

use crate::{
    TenonCompile, TenonCompilerBlock, TenonGraph, TenonHandleBlock, TenonInstanceBlock,
    TenonMessage, TenonNetworkBlock, TenonQueueBlock, TenonRun, TenonStatus, TenonWorkload, Void,
};

/// The newest level that this header describes. Levels 1 and 2 are frozen: a plugin that is built
/// for either keeps working in every later Tenon.
pub const TENON_NEWEST_LEVEL: u32 = 2;

/// The first field of every table: the letters `TNON`.
pub const TENON_MAGIC: u32 = 0x4e4f_4e54;

/// The type of `tenon_plugin_entry`. The function returns a table that stays valid and unchanged
/// until the process ends, or null if the plugin cannot work at `host_level`. After null, the host
/// asks again with each lower level.
pub type TenonPluginEntry = unsafe extern "C" fn(host_level: u32) -> *const TenonPlugin;

/// What every plugin has. `id`, `supports`, `create_workload` and `run` are the only members of
/// the whole table that must not be null.
#[repr(C)]
#[derive(StableAbi, Clone, Copy)]
pub struct TenonCoreBlock {
    /// What users call the backend: ASCII letters, digits, `_` and `-`.
    pub id: *const c_char,
    /// The backend's version. Changing it makes cached bytes stale.
    pub version: *const c_char,
    /// Whether the backend can run the one layer in `graph`. If it cannot, it returns
    /// `TENON_UNSUPPORTED` with the reason. It may read the layer's constants during the call.
    /// Within a network, the host may assume that an identical layer is accepted too.
    pub supports: Option<
        unsafe extern "C" fn(
            backend: *mut Void,
            graph: *const TenonGraph,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Makes a subgraph executable. On failure its layers go to the next backend.
    pub create_workload: Option<
        unsafe extern "C" fn(
            network: *mut Void,
            request: *const TenonCompile,
            workload: *mut TenonWorkload,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Computes the outputs. Runs may share a workload, which keeps nothing from one to the next.
    pub run: Option<
        unsafe extern "C" fn(
            workload: *mut Void,
            run: *const TenonRun,
            message: *const TenonMessage,
        ) -> TenonStatus,
    >,
    /// Called when no run uses the workload any more.
    pub destroy_workload: Option<unsafe extern "C" fn(workload: *mut Void)>,
}

/// The layouts with which a Rust plugin was compiled.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TenonLayouts {
    /// The series of abi_stable that they come from: 11 for 0.11.
    pub series: u32,
    /// The length of `blocks`.
    pub count: u32,
    /// An abi_stable `TypeLayout` for each block, in the table's order.
    pub blocks: *const *const Void,
}

/// A backend's entries. The host reads only the blocks that `size` covers and its own level knows.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct TenonPlugin {
    /// `TENON_MAGIC`.
    pub magic: u32,
    /// The size of this struct in the plugin.
    pub size: u32,
    /// The level that the plugin was written for. The host offers the plugin nothing newer: no
    /// layer, attribute, choice, data type, input or combination of types that a later level added.
    /// Write a number, not `TENON_NEWEST_LEVEL`, and raise it only after reading what a level adds.
    pub level: u32,
    /// Null in a plugin that is not written in Rust.
    pub layouts: *const TenonLayouts,
    /// Required.
    pub core: TenonCoreBlock,
    /// Since level 1.
    pub instance: TenonInstanceBlock,
    /// Since level 1.
    pub network: TenonNetworkBlock,
    /// Since level 1.
    pub compiler: TenonCompilerBlock,
    /// Since level 1.
    pub queue: TenonQueueBlock,
    /// Since level 1.
    pub handles: TenonHandleBlock,
}

/// cbindgen:ignore
#[doc(hidden)]
pub const LAYOUT_SERIES: u32 = 11;

/// Where a block lies in the table, and what it looks like.
#[doc(hidden)]
pub struct BlockLayout {
    /// The offset of its end.
    pub end: usize,
    /// The level that introduced it.
    pub level: u32,
    /// Its fields, and those of everything that they point at.
    pub layout: &'static TypeLayout,
}

macro_rules! block {
    ($field:ident: $type:ty, level $level:literal) => {
        BlockLayout {
            end: std::mem::offset_of!(TenonPlugin, $field) + size_of::<$type>(),
            level: $level,
            layout: <$type>::LAYOUT,
        }
    };
}

/// The blocks, in the table's order. As a `static` it has one address, by which the host knows the
/// layouts of a linked-in backend for its own, and need not compare them.
///
/// cbindgen:ignore
#[doc(hidden)]
pub static BLOCKS: &[BlockLayout] = &[
    block!(core: TenonCoreBlock, level 1),
    block!(instance: TenonInstanceBlock, level 1),
    block!(network: TenonNetworkBlock, level 1),
    block!(compiler: TenonCompilerBlock, level 1),
    block!(queue: TenonQueueBlock, level 1),
    block!(handles: TenonHandleBlock, level 1),
];
