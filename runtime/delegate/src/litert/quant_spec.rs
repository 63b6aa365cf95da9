//! Finds the `quant_spec` of a `FULLY_CONNECTED` node.
//!
//! LiteRT appended it to the operator's parameters, and nothing tells a delegate which LiteRT has
//! loaded it. But parameters come from `malloc`, which knows whether the block has room for it.

use std::ffi::c_void;

pub(super) const FULLY_CONNECTED: i32 = 9;

/// `TfLiteFullyConnectedParams`, as of LiteRT 2.4.
#[repr(C)]
struct Parameters {
    /// All that an older LiteRT has.
    earlier: [u32; 4],
    quant_spec: *const u8,
    quant_spec_size: u32,
}

/// Whether the node has one. If the block of an older LiteRT happens to be larger than it asked
/// for, the answer may be a wrong yes, which only leaves the node to LiteRT.
///
/// # Safety
///
/// `data` must be the parameters of a `FULLY_CONNECTED` node.
pub(super) unsafe fn is_set(data: *const u8) -> bool {
    let parameters = data.cast::<Parameters>();
    // SAFETY: LiteRT requires that a node's parameters come from `malloc`, since it gives them to
    // `free`. The fields are read only if they lie within the block.
    unsafe {
        block_size(data.cast_mut().cast()) >= size_of::<Parameters>()
            && !(&raw const (*parameters).quant_spec).read_volatile().is_null()
            && (&raw const (*parameters).quant_spec_size).read_volatile() > 0
    }
}

unsafe extern "C" {
    #[cfg_attr(windows, link_name = "_msize")]
    #[cfg_attr(target_vendor = "apple", link_name = "malloc_size")]
    #[cfg_attr(not(any(windows, target_vendor = "apple")), link_name = "malloc_usable_size")]
    fn block_size(block: *mut c_void) -> usize;
}
