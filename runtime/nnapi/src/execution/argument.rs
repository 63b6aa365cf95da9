//! Where an execution has one of its inputs or outputs.

use std::ops::Range;
use std::sync::Arc;

use crate::compilation::{Compiled, Side};
use crate::error::{Result, ensure};
use crate::memory::{Allocation, Location, Memory, Region, locations};
use crate::model::OperandType;

/// A client's buffer.
#[derive(Clone, Copy)]
pub struct Buffer(*mut [u8]);

// SAFETY: the promise made to `new` holds on any thread.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// # Safety
    ///
    /// During each computation that it is given to, the memory must be valid and left alone. That
    /// of an output must be writable.
    pub unsafe fn new(start: *mut u8, length: usize) -> Self {
        Self(std::ptr::slice_from_raw_parts_mut(start, length))
    }
}

/// What a client gives for an argument.
pub enum Given<'a> {
    Nothing,
    Buffer(Buffer),
    Memory { memory: &'a Memory, offset: usize, length: usize },
}

#[derive(Clone)]
pub enum Place {
    Omitted,
    Buffer(Buffer),
    Region(Region),
    Allocation(Arc<Allocation>),
}

impl Place {
    pub fn as_raw(&self) -> Option<*mut [u8]> {
        match self {
            Self::Buffer(buffer) => Some(buffer.0),
            Self::Region(region) => Some(region.as_raw()),
            Self::Omitted | Self::Allocation(_) => None,
        }
    }

    pub fn locations(&self) -> Option<Range<Location>> {
        match self {
            Self::Region(region) => Some(region.locations()),
            _ => self.as_raw().map(locations),
        }
    }
}

#[derive(Clone)]
pub struct Argument {
    /// An input's dimensions are all specified, unless it is omitted.
    pub declared: OperandType,
    pub place: Place,
}

impl Argument {
    /// `restated` may specify what the model has left open.
    pub fn new(
        compiled: &Arc<Compiled>,
        (side, index): (Side, usize),
        restated: Option<&OperandType>,
        given: Given,
        may_be_padded: bool,
    ) -> Result<Self> {
        let port = compiled.port(side, index)?;
        let mut declared = restated.map_or(Ok(port.clone()), |it| port.restated(it))?;
        let place = match given {
            Given::Nothing => {
                let may_be_omitted = side == Side::Output || compiled.graph.may_be_omitted[index];
                ensure!(may_be_omitted, "an operation needs it, so it cannot be omitted");
                return Ok(Self { declared, place: Place::Omitted });
            }
            Given::Buffer(buffer) => Place::Buffer(buffer),
            Given::Memory { memory: Memory::Mapped(mapping), offset, length } => {
                ensure!(length > 0, "its length in the memory is 0");
                let region = mapping.region(offset, length)?;
                if side == Side::Output {
                    region.check_writable()?;
                }
                Place::Region(region)
            }
            Given::Memory { memory: Memory::Allocated(allocation), offset, length } => {
                ensure!(allocation.has_role(compiled, side, index), "the memory lacks this role");
                ensure!((offset, length) == (0, 0), "its offset and its length must be 0");
                declared = declared.refined(&allocation.declared.dimensions)?;
                Place::Allocation(allocation.clone())
            }
        };
        ensure!(
            side == Side::Output || declared.is_specified(),
            "its dimensions are {:?}; give a type that specifies them all",
            declared.dimensions
        );
        if let Some((size, found)) = declared.size().zip(place.as_raw().map(|raw| raw.len())) {
            ensure!(
                found == size || (may_be_padded && found > size),
                "it takes {size} bytes, not {found}"
            );
        }
        Ok(Self { declared, place })
    }
}
