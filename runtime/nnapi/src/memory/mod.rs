//! A memory object: a client's descriptor, or memory that the library has made for some roles.

mod allocation;
mod imports;
mod mapping;

use std::sync::Arc;

pub use allocation::{Allocation, Description};
pub use imports::{Import, Imports};
pub use mapping::{Location, Mapping, Region, locations};
use tenon::Tensor;

use crate::error::{Result, Status, bail, ensure};

#[derive(Clone)]
pub enum Memory {
    Mapped(Arc<Mapping>),
    Allocated(Arc<Allocation>),
}

impl Memory {
    /// An allocation that is not written holds nothing afterwards.
    pub fn copy_to(&self, target: &Self) -> Result {
        let read = |from: &Allocation| from.read().map_err(|why| Status::BadData.because(why));
        match (self, target) {
            (Self::Mapped(from), Self::Mapped(to)) if Arc::ptr_eq(from, to) => Ok(()),
            (Self::Mapped(from), Self::Mapped(to)) => {
                let (from, to) = (from.whole(), to.whole());
                let (read, written) = (from.locations(), to.locations());
                if read.start < written.end && written.start < read.end {
                    return to.write(&Vec::from(from.as_ref()));
                }
                to.write(from.as_ref())
            }
            (Self::Allocated(from), Self::Mapped(to)) => to.whole().write(read(from)?.bytes()),
            (Self::Allocated(from), Self::Allocated(to)) => {
                let content = read(from);
                to.clear();
                ensure!(from.declared.has_elements_of(&to.declared), "their types differ");
                to.write(content?)
            }
            (Self::Mapped(from), Self::Allocated(to)) => {
                to.clear();
                let (declared, bytes) = (&to.declared, from.whole());
                if !declared.is_specified() {
                    bail!("a descriptor has no dimensions, so the target needs all of its own");
                }
                let (info, bytes) = (declared.info(&declared.dimensions), bytes.as_ref());
                let normalized = declared.normalized(bytes);
                to.write(Tensor::from_bytes(info, normalized.as_deref().unwrap_or(bytes))?.into())
            }
        }
    }
}
