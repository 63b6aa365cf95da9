//! [`Capabilities`] as the ABI has them.

use std::ffi::CString;

use tenon_abi::{self as abi, TenonCapabilities, TenonProperty};

use super::{c_string, slice, string};
use crate::{Capabilities, Sources};

/// Owns what a `TenonCapabilities` points at.
pub(crate) struct EncodedCapabilities {
    capabilities: Capabilities,
    fingerprint: CString,
    properties: Vec<TenonProperty>,
    _texts: Vec<[CString; 2]>,
}

fn bits<const N: usize>(flags: [(bool, u32); N]) -> u32 {
    flags.iter().filter(|(set, _)| *set).fold(0, |bits, (_, bit)| bits | bit)
}

/// The `TENON_SOURCE_*` bits.
pub fn encode_sources(sources: Sources) -> u32 {
    bits([
        (sources.host_pointer, abi::TENON_SOURCE_HOST_POINTER),
        (sources.file_descriptor, abi::TENON_SOURCE_FILE_DESCRIPTOR),
    ])
}

/// Reads `TENON_SOURCE_*` bits.
pub fn decode_sources(bits: u32) -> Sources {
    Sources {
        host_pointer: bits & abi::TENON_SOURCE_HOST_POINTER != 0,
        file_descriptor: bits & abi::TENON_SOURCE_FILE_DESCRIPTOR != 0,
    }
}

impl EncodedCapabilities {
    pub(crate) fn new(capabilities: Capabilities) -> Self {
        let texts: Vec<_> = capabilities
            .properties
            .iter()
            .map(|(name, value)| [c_string(name), c_string(value)])
            .collect();
        let property = |[name, value]: &[CString; 2]| TenonProperty {
            name: name.as_ptr(),
            value: value.as_ptr(),
        };
        Self {
            fingerprint: c_string(&capabilities.fingerprint),
            properties: texts.iter().map(property).collect(),
            _texts: texts,
            capabilities,
        }
    }

    pub(crate) fn write(&self, raw: &mut TenonCapabilities) {
        let source = &self.capabilities;
        *raw = TenonCapabilities {
            size: raw.size,
            flags: bits([
                (source.tensor_handles, abi::TENON_CAPABILITY_TENSOR_HANDLES),
                (source.compiles, abi::TENON_CAPABILITY_COMPILES),
                (source.queues, abi::TENON_CAPABILITY_QUEUES),
                (source.fences, abi::TENON_CAPABILITY_FENCES),
                (source.all_or_nothing, abi::TENON_CAPABILITY_ALL_OR_NOTHING),
                (source.sub_tensors, abi::TENON_CAPABILITY_SUB_TENSORS),
                (source.loads_constants, abi::TENON_CAPABILITY_LOADS_CONSTANTS),
                (source.light_workloads, abi::TENON_CAPABILITY_LIGHT_WORKLOADS),
            ]),
            concurrent_runs: source.concurrent_runs.unwrap_or(0),
            alignment: source.alignment,
            over_read: source.over_read,
            import_sources: encode_sources(source.imports),
            export_sources: encode_sources(source.exports),
            property_count: self.properties.len() as u32,
            memory_budget: source.memory_budget.unwrap_or(0),
            fingerprint: self.fingerprint.as_ptr(),
            properties: self.properties.as_ptr(),
        };
    }
}

/// Copies what a backend has said of itself.
///
/// # Safety
///
/// The pointers in `raw` must be null or valid.
pub unsafe fn decode_capabilities(raw: &TenonCapabilities) -> Capabilities {
    let has = |bit: u32| raw.flags & bit != 0;
    // SAFETY: the caller's promise.
    let (fingerprint, properties) = unsafe {
        let properties = slice(raw.properties, raw.property_count).iter();
        (string(raw.fingerprint), properties.map(|p| (string(p.name), string(p.value))).collect())
    };
    Capabilities {
        tensor_handles: has(abi::TENON_CAPABILITY_TENSOR_HANDLES),
        sub_tensors: has(abi::TENON_CAPABILITY_SUB_TENSORS),
        imports: decode_sources(raw.import_sources),
        exports: decode_sources(raw.export_sources),
        compiles: has(abi::TENON_CAPABILITY_COMPILES),
        queues: has(abi::TENON_CAPABILITY_QUEUES),
        fences: has(abi::TENON_CAPABILITY_FENCES),
        all_or_nothing: has(abi::TENON_CAPABILITY_ALL_OR_NOTHING),
        loads_constants: has(abi::TENON_CAPABILITY_LOADS_CONSTANTS),
        light_workloads: has(abi::TENON_CAPABILITY_LIGHT_WORKLOADS),
        concurrent_runs: Some(raw.concurrent_runs).filter(|&limit| limit > 0),
        memory_budget: Some(raw.memory_budget).filter(|&budget| budget > 0),
        alignment: raw.alignment,
        over_read: raw.over_read,
        fingerprint,
        properties,
    }
}
