//! Runs a case in registered buffers, which the backend imports: from each source that it declares,
//! at offsets and with strides.

use std::fmt;

use tenon::graph::TensorId;
use tenon::{
    BufferLayout, Input, Network, Output, RunOptions, SharedBuffer, SharedMemory, Tensor,
    TensorInfo,
};

use super::baseline::Baseline;
use super::guarded::{CANARY, Fit, Guarded, last_written};
use super::subject::BackendUnderTest;
use super::{CaseResult, blame, fail, handover, process, skip};
use crate::generate::Case;
use crate::protocol::{enter, enter_slow, omit};
use crate::{Fault, numbers};

/// What the files behind the descriptors are called.
const FILE_NAME: &str = "tenon-check-buffer";
/// A multiple of every alignment that a backend may ask for.
const PAGE: usize = 4096;
/// The owner changes the inputs between runs, without a word to the backend.
const RUNS: usize = 3;
/// How often buffers are registered anew, to see whether anything of them is kept.
const REPEATS: usize = 6;

#[derive(Clone, Copy)]
enum Source {
    Pointer,
    Descriptor,
}

/// Where a tensor lies in its buffer.
#[derive(Clone, Copy)]
struct Layout {
    offset: Offset,
    /// Each of this many axes before the last has a gap after each index.
    padded_axes: usize,
}

#[derive(Clone, Copy)]
enum Offset {
    Bytes(usize),
    Elements(usize),
}

const LAYOUTS: [Layout; 8] = {
    const fn at(offset: Offset, padded_axes: usize) -> Layout {
        Layout { offset, padded_axes }
    }
    [
        at(Offset::Bytes(0), 0),
        at(Offset::Bytes(PAGE), 0),
        at(Offset::Bytes(PAGE + 256), 0),
        at(Offset::Elements(3), 0),
        // As a late frame of a camera's ring is.
        at(Offset::Bytes(17 << 20), 0),
        at(Offset::Bytes(0), 1),
        at(Offset::Bytes(PAGE), 2),
        at(Offset::Elements(5), usize::MAX),
    ]
};

/// A registered buffer, and where each element of its tensor is.
struct Registered {
    buffer: SharedBuffer,
    places: Vec<usize>,
    width: usize,
}

pub(super) fn run(subject: &BackendUnderTest<'_>, case: &Case) -> CaseResult {
    let ports = || case.graph.inputs().iter().chain(case.graph.outputs());
    if ports().any(|&id| case.graph.info(id).data_type().bits() < 8) {
        return skip("the case's elements are smaller than a byte");
    }
    enter_slow("compiling");
    let network = subject.load(&case.graph)?;
    let baseline = Baseline::from(&network, subject, case)?;
    let (declared, mut has_imported) = (subject.capabilities.imports, false);
    let sources = [
        (Source::Pointer, declared.host_pointer),
        (Source::Descriptor, declared.file_descriptor && cfg!(unix)),
    ];
    for (source, _) in sources.into_iter().filter(|(_, is_declared)| *is_declared) {
        let try_in = |layout: Layout| {
            let doing = format!("importing {source} {layout}");
            enter(&doing);
            blame(Fault::Import, &doing, run_in(&network, case, &baseline, source, layout))
        };
        for layout in LAYOUTS {
            match try_in(layout)? {
                true => has_imported = true,
                false => omit(format!("{source} {layout}"), "it declines, so the host copies"),
            }
        }
        let held = |_| {
            try_in(LAYOUTS[0]).map(|_| process::resources()[1] + process::mappings_of(FILE_NAME))
        };
        if (0..REPEATS).map(held).collect::<CaseResult<Vec<_>>>()?.is_sorted_by(|a, b| a < b) {
            return fail(Fault::Leak, "each import leaves a descriptor or a mapping behind");
        }
    }
    if declared.host_pointer && !subject.capabilities.all_or_nothing {
        let doing = "importing the host's working memory";
        blame(Fault::Import, doing, handover::beside_host(subject, case, &baseline, doing))?;
    }
    if has_imported { Ok(()) } else { skip("it declines every buffer") }
}

/// Says whether the backend has imported the buffers.
fn run_in(
    network: &Network,
    case: &Case,
    baseline: &Baseline<'_>,
    source: Source,
    layout: Layout,
) -> CaseResult<bool> {
    let register = |ids: &[TensorId]| {
        let each =
            ids.iter().map(|&id| Registered::new(network, case.graph.info(id), source, layout));
        each.collect::<CaseResult<Vec<_>>>()
    };
    let (mut inputs, mut outputs) =
        (register(case.graph.inputs())?, register(case.graph.outputs())?);
    if !inputs.iter().chain(&outputs).any(|it| it.buffer.is_imported()) {
        return Ok(false);
    }
    for turn in 0..RUNS {
        inputs.iter_mut().zip(baseline.inputs(turn)).for_each(|(it, tensor)| it.put(tensor));
        let outcome = network.run_with(
            &mut Vec::from_iter(inputs.iter_mut().map(|it| Input::Shared(&mut it.buffer))),
            &mut Vec::from_iter(outputs.iter_mut().map(|it| Output::Shared(&mut it.buffer))),
            &RunOptions::new(),
        );
        let results = Vec::from_iter(outputs.iter_mut().map(Registered::take));
        baseline.judge(turn, &outcome.map(|()| results))?;
        if inputs.iter_mut().zip(baseline.inputs(turn)).any(|(it, given)| it.take() != *given) {
            return fail(Fault::Import, "it changed an input");
        }
        if inputs.iter().chain(&outputs).any(|it| last_written(it.buffer.bytes()).is_some()) {
            return fail(Fault::Import, "it wrote to the buffer outside the tensor");
        }
    }
    Ok(true)
}

impl Registered {
    fn new(
        network: &Network,
        info: &TensorInfo,
        source: Source,
        layout: Layout,
    ) -> CaseResult<Self> {
        let width = info.data_type().alignment();
        let offset = match layout.offset {
            Offset::Bytes(bytes) => bytes,
            Offset::Elements(count) => count * width,
        };
        let (mut strides, mut extent) = (vec![0; info.rank()], width);
        for (depth, (stride, size)) in strides.iter_mut().zip(info.shape()).rev().enumerate() {
            let is_padded = (1..=layout.padded_axes).contains(&depth);
            *stride = if is_padded { (extent + 1).next_multiple_of(64) } else { extent };
            extent = *stride * size;
        }
        let places =
            info.shape().iter().zip(&strides).fold(vec![offset], |outer, (&size, stride)| {
                outer
                    .iter()
                    .flat_map(|start| (0..size).map(move |at| start + at * stride))
                    .collect()
            });
        let mut described = BufferLayout::default().offset(offset);
        if layout.padded_axes > 0 {
            described = described.strides(strides);
        }
        let memory = source.allocate((offset + extent + 1).next_multiple_of(PAGE));
        let memory =
            memory.or_else(|error| skip(format!("there is no memory to share: {error}")))?;
        let buffer = network.register(info.clone(), memory, &described);
        let mut buffer = buffer.or_else(|error| fail(Fault::Import, error.to_string()))?;
        buffer.bytes_mut().fill(CANARY);
        Ok(Self { buffer, places, width })
    }

    fn put(&mut self, tensor: &Tensor) {
        for (&place, element) in self.places.iter().zip(tensor.bytes().chunks(self.width)) {
            self.buffer.bytes_mut()[place..][..self.width].copy_from_slice(element);
        }
    }

    /// The tensor, in whose place canaries are left.
    fn take(&mut self) -> Tensor {
        let mut bytes = Vec::with_capacity(self.places.len() * self.width);
        for &place in &self.places {
            let element = &mut self.buffer.bytes_mut()[place..][..self.width];
            bytes.extend_from_slice(element);
            element.fill(CANARY);
        }
        numbers::from_bytes(self.buffer.info(), &bytes)
    }
}

impl Source {
    fn allocate(self, size: usize) -> std::io::Result<SharedMemory> {
        #[cfg(unix)]
        if let Self::Descriptor = self {
            let file = process::memory_file(FILE_NAME)?;
            file.set_len(size as u64)?;
            // SAFETY: nothing else has the file.
            return unsafe { SharedMemory::from_descriptor(file.into()) }
                .map_err(std::io::Error::other);
        }
        Ok(SharedMemory::new(Guarded::new(size, PAGE, Fit::Start)))
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pointer => "a pointer",
            Self::Descriptor => "a descriptor",
        })
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.offset {
            Offset::Bytes(0) => write!(f, "at its start"),
            Offset::Bytes(bytes) => write!(f, "at an offset of {bytes} bytes"),
            Offset::Elements(count) => write!(f, "at an offset of {count} elements"),
        }?;
        f.write_str(if self.padded_axes > 0 { " with strides" } else { "" })
    }
}
