//! The validator of level 2. CI builds this library against the SDK of the release, not today's.

use tenon_plugin::__private::abi::TenonGraph;
use tenon_plugin::__private::wire::decode_graph;

/// Whether the released SDK can read `graph`, and its shape rules accept every layer.
///
/// # Safety
///
/// Every pointer in `graph` must be as the ABI describes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn level_2_accepts(graph: &TenonGraph) -> bool {
    // SAFETY: the caller's promise.
    unsafe { decode_graph(graph) }.is_ok()
}
