//! Programs and their kernels.

use std::ffi::CStr;
use std::ptr::{null, null_mut};

use tenon_plugin::{Error, ErrorKind, Result};

use super::api::{DeviceQuery, Raw};
use super::status::{self, Outcome, outcome};
use super::{Buffer, Context, Object, Property, property};

const BINARY_SIZES: u32 = 0x1165;
const BINARIES: u32 = 0x1166;
const BUILD_LOG: u32 = 0x1183;
const WORK_GROUP_SIZE: u32 = 0x11b0;

/// Without fast mathematics, so that infinities and NaN keep their meaning. Without warnings,
/// which some drivers print on the host's standard error.
const OPTIONS: &CStr = c"-cl-std=CL1.2 -w";
/// Otherwise a quotient may be 2.5 units off in its last place, and 25 over 25 less than 1.
const EXACT_OPTIONS: &CStr = c"-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt";

/// A program that has been built.
pub struct Program(Object);

/// A program's entry, with arguments of its own.
pub struct Kernel(pub(super) Object);

impl Program {
    pub fn from_source(context: &Context, source: &str) -> Result<Self> {
        let (api, text) = (context.device.api, source.as_ptr().cast());
        // SAFETY: there is one text, of this length.
        let program = Object::new(api.release_program, |status| unsafe {
            (api.program_from_source)(context.object.raw, 1, &text, &source.len(), status)
        });
        let program = Self(context.check("clCreateProgramWithSource", program)?);
        match program.build(context) {
            Err(status::BUILD_PROGRAM_FAILURE) => {
                // SAFETY: the object is a program.
                let log = unsafe { on_device(api.build_info, program.0.raw, context, BUILD_LOG) };
                let log = log.text().unwrap_or_default();
                Err(Error::failed(format!("the driver's compiler says: {log}")))
            }
            built => context.check("clBuildProgram", built).map(|()| program),
        }
    }

    /// The error is `Stale` if the driver does not take the binary.
    pub fn from_binary(context: &Context, binary: &[u8]) -> Result<Self> {
        let (api, raw, device) = (context.device.api, context.object.raw, &context.device.id);
        // SAFETY: the device is the context's, and there is one binary for it.
        let program = Object::new(api.release_program, |status| unsafe {
            (api.program_from_binary)(
                raw,
                1,
                device,
                &binary.len(),
                &binary.as_ptr(),
                null_mut(),
                status,
            )
        });
        match program.map(Self).and_then(|it| it.build(context).map(|()| it)) {
            Err(status::INVALID_BINARY | status::BUILD_PROGRAM_FAILURE) => {
                Err(Error::new(ErrorKind::Stale, "the driver refuses a stored program"))
            }
            built => context.check("loading a stored program", built),
        }
    }

    /// Empty if the driver gives none.
    pub fn binary(&self, context: &Context) -> Result<Vec<u8>> {
        let (query, raw) = (context.device.api.program_info, self.0.raw);
        // SAFETY: the object is a program, which has one device and so one binary.
        let size = unsafe { property(query, raw, BINARY_SIZES) }.value::<usize>();
        let mut binary = vec![0u8; context.check("clGetProgramInfo", size)?];
        if !binary.is_empty() {
            let mut places = [binary.as_mut_ptr()];
            // SAFETY: as above, and the place has room for that binary.
            let status = unsafe {
                query(raw, BINARIES, size_of_val(&places), places.as_mut_ptr().cast(), null_mut())
            };
            context.check("clGetProgramInfo", outcome(status))?;
        }
        Ok(binary)
    }

    pub fn kernel(&self, context: &Context, name: &CStr) -> Result<Kernel> {
        let api = context.device.api;
        // SAFETY: the program has been built, and the name ends in a zero.
        let kernel = Object::new(api.release_kernel, |status| unsafe {
            (api.create_kernel)(self.0.raw, name.as_ptr(), status)
        });
        context.check("clCreateKernel", kernel).map(Kernel)
    }

    fn build(&self, context: &Context) -> Outcome {
        let device = &context.device;
        let options = if device.divides_exactly { EXACT_OPTIONS } else { OPTIONS };
        // SAFETY: the device is the program's. Without a callback, the call blocks.
        outcome(unsafe {
            (device.api.build_program)(
                self.0.raw,
                1,
                &device.id,
                options.as_ptr(),
                null(),
                null_mut(),
            )
        })
    }
}

impl Kernel {
    /// The most work-items in a group, which its need for registers may put below the device's.
    pub fn largest_group(&self, context: &Context) -> Result<usize> {
        // SAFETY: the object is a kernel.
        let size = unsafe {
            on_device(context.device.api.group_info, self.0.raw, context, WORK_GROUP_SIZE)
        };
        Ok(context.check("clGetKernelWorkGroupInfo", size.value::<usize>())?.max(1))
    }

    /// # Safety
    ///
    /// No other thread may be using the kernel, and the argument must not be a pointer.
    pub unsafe fn set_value(&self, context: &Context, index: usize, words: &[u32]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.set(context, index, words) }
    }

    /// # Safety
    ///
    /// No other thread may be using the kernel, and the buffer must live until it is queued.
    pub unsafe fn set_buffer(
        &self,
        context: &Context,
        index: usize,
        buffer: &Buffer,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.set(context, index, &[buffer.object.raw]) }
    }

    unsafe fn set<T>(&self, context: &Context, index: usize, value: &[T]) -> Result<()> {
        let (set, size) = (context.device.api.set_argument, size_of_val(value));
        // SAFETY: the callers' promises. The driver checks the size, and copies the value.
        let status = unsafe { set(self.0.raw, index as u32, size, value.as_ptr().cast()) };
        context.check("clSetKernelArg", outcome(status))
    }
}

/// # Safety
///
/// As for [`property`].
unsafe fn on_device(
    query: DeviceQuery,
    object: Raw,
    context: &Context,
    name: u32,
) -> impl Property {
    let device = context.device.id;
    // SAFETY: the caller's promise.
    move |room, value, size| unsafe { query(object, device, name, room, value, size) }
}
