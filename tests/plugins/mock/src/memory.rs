//! The mock's own memory: mapped files, so that it can be shared in every way.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use memmap2::MmapRaw;
use tenon_plugin::graph::TensorInfo;
use tenon_plugin::{Access, Error, ExternalMemory, Result, Source, Sources, TensorHandle};

use crate::device::Device;

/// Where a tensor's elements are.
#[derive(Clone, Copy)]
pub struct Place {
    start: *mut u8,
    count: usize,
    /// The elements in a row and the bytes from one row to the next, if rows are padded.
    rows: Option<(usize, usize)>,
}

// SAFETY: the host lets one run at a time use a tensor.
unsafe impl Send for Place {}
// SAFETY: as above.
unsafe impl Sync for Place {}

impl Place {
    pub fn dense(start: *const u8, size: usize) -> Self {
        Self { start: start.cast_mut(), count: size / 4, rows: None }
    }

    fn element(self, index: usize) -> *mut f32 {
        let (length, stride) = self.rows.unwrap_or((self.count, 0));
        self.start.wrapping_add(index / length * stride + index % length * 4).cast()
    }

    /// # Safety
    ///
    /// It must be dense, aligned and used by nothing else for `'a`.
    pub unsafe fn floats<'a>(self) -> &'a mut [f32] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start.cast(), self.count) }
    }

    /// # Safety
    ///
    /// Both must be valid and have as many elements.
    pub unsafe fn copy_from(self, source: Self) {
        // SAFETY: the caller's promise.
        (0..self.count).for_each(|i| unsafe {
            self.element(i).write_unaligned(source.element(i).read_unaligned())
        });
    }
}

pub struct Buffer {
    pub place: Place,
    device: Arc<Device>,
    /// Its own memory, or its parent's.
    file: Option<Arc<(File, MmapRaw)>>,
    _imported: Option<MmapRaw>,
    allocated: u64,
}

fn failure(error: std::io::Error) -> Error {
    Error::failed(error.to_string())
}

impl Buffer {
    pub fn create(device: &Arc<Device>, info: &TensorInfo) -> Result<Self> {
        let size = info.byte_size();
        device.enter("create_handle", size)?;
        device.held.raise(size as u64)?;
        let file = tempfile::tempfile().map_err(failure)?;
        let map = file
            .set_len(size as u64 + 1)
            .and_then(|()| MmapRaw::map_raw(&file))
            .map_err(failure)?;
        let (place, file) = (Place::dense(map.as_ptr(), size), Some(Arc::new((file, map))));
        Ok(Self { place, device: device.clone(), file, _imported: None, allocated: size as u64 })
    }

    pub fn import(
        device: &Arc<Device>,
        info: &TensorInfo,
        memory: &ExternalMemory,
    ) -> Result<Self> {
        if device.options.bool("declines")? {
            return Err(Error::unsupported("told to decline"));
        }
        let (base, map, source) = match memory.source() {
            Source::HostPointer(pointer) => (pointer, None, "pointer"),
            Source::FileDescriptor(descriptor) => {
                let map = MmapRaw::map_raw(descriptor).map_err(failure)?;
                (map.as_mut_ptr(), Some(map), "descriptor")
            }
            _ => return Err(Error::unsupported("an unknown source")),
        };
        let rows = match (memory.strides(), info.shape()) {
            (None, _) => None,
            (Some(&[stride, 4]), &[_, length]) => Some((length, stride as usize)),
            _ => return Err(Error::unsupported("only rows can be padded")),
        };
        device.enter("import", source)?;
        let place = Place {
            rows,
            ..Place::dense(base.wrapping_add(memory.offset() as usize), info.byte_size())
        };
        Ok(Self { place, device: device.clone(), file: None, _imported: map, allocated: 0 })
    }
}

impl TensorHandle for Buffer {
    fn map(&self, access: Access, visit: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        let call = if access == Access::Read { "download" } else { "upload" };
        self.device.enter(call, self.place.count * 4)?;
        assert!(self.place.rows.is_none(), "the host maps a caller's buffer");
        // SAFETY: the tensor is dense, and the host uses it from one run at a time.
        visit(unsafe { std::slice::from_raw_parts_mut(self.place.start, self.place.count * 4) });
        Ok(())
    }

    fn export(&self, source: Sources) -> Result<ExternalMemory> {
        let shareable = self.file.as_deref().filter(|_| self.device.text("declines") == "false");
        let (file, map) = shareable.ok_or_else(|| Error::unsupported("it cannot be exported"))?;
        let source = match source.file_descriptor {
            true => Source::FileDescriptor(file.as_raw_fd()),
            false => Source::HostPointer(map.as_mut_ptr()),
        };
        let offset = self.place.start.addr() - map.as_ptr().addr();
        // SAFETY: the handle keeps the file and its mapping.
        Ok(unsafe { ExternalMemory::dense(source, offset as u64, map.len() as u64) })
    }

    fn sub_tensor(&self, info: &TensorInfo, offset: usize) -> Result<Box<dyn TensorHandle>> {
        self.device.enter("sub_tensor", offset)?;
        assert!(
            offset + info.byte_size() <= self.place.count * 4,
            "a part reaches past its parent"
        );
        assert!(offset.is_multiple_of(self.device.capabilities.alignment.max(1) as usize));
        let place = Place::dense(self.place.start.wrapping_add(offset), info.byte_size());
        Ok(Box::new(Self {
            place,
            device: self.device.clone(),
            file: self.file.clone(),
            _imported: None,
            allocated: 0,
        }))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.device.held.lower(self.allocated);
        self.device.note("destroy_handle", "");
    }
}
