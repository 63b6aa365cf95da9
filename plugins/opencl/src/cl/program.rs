//! Programs and their kernels.

use std::ffi::CStr;
use std::ptr::null_mut;

use cl3::error_codes::{CL_BUILD_PROGRAM_FAILURE, CL_INVALID_BINARY};
use cl3::kernel::{CL_KERNEL_WORK_GROUP_SIZE, create_kernel, get_kernel_work_group_info};
use cl3::kernel::{release_kernel, set_kernel_arg};
use cl3::program as api;
use tenon_plugin::{Error, ErrorKind, Result};

use super::{Buffer, Context, Object, Outcome, text};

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
        let raw = api::create_program_with_source(context.object.raw, &[source]);
        let program = Self::own(context.check("clCreateProgramWithSource", raw)?);
        match program.build(context) {
            Err(CL_BUILD_PROGRAM_FAILURE) => {
                let (raw, device) = (program.0.raw, context.device.id);
                let log = api::get_program_build_data(raw, device, api::CL_PROGRAM_BUILD_LOG);
                let log = text(&log.unwrap_or_default());
                Err(Error::failed(format!("the driver's compiler says: {log}")))
            }
            built => context.check("clBuildProgram", built).map(|()| program),
        }
    }

    /// The error is `Stale` if the driver does not take the binary.
    pub fn from_binary(context: &Context, binary: &[u8]) -> Result<Self> {
        let (raw, devices) = (context.object.raw, [context.device.id]);
        // SAFETY: the device is the context's, and there is one binary for it.
        let program = unsafe { api::create_program_with_binary(raw, &devices, &[binary]) };
        match program.map(Self::own).and_then(|it| it.build(context).map(|()| it)) {
            Err(CL_INVALID_BINARY | CL_BUILD_PROGRAM_FAILURE) => {
                Err(Error::new(ErrorKind::Stale, "the driver refuses a stored program"))
            }
            built => context.check("loading a stored program", built),
        }
    }

    /// Empty if the driver gives none.
    pub fn binary(&self, context: &Context) -> Result<Vec<u8>> {
        let binaries = api::get_program_info(self.0.raw, api::CL_PROGRAM_BINARIES);
        let mut binaries = context.check("clGetProgramInfo", binaries)?.to_vec_vec_uchar();
        Ok(binaries.pop().unwrap_or_default())
    }

    pub fn kernel(&self, context: &Context, name: &CStr) -> Result<Kernel> {
        let raw = context.check("clCreateKernel", create_kernel(self.0.raw, name))?;
        Ok(Kernel(Object { raw, release: release_kernel }))
    }

    fn own(raw: cl3::types::cl_program) -> Self {
        Self(Object { raw, release: api::release_program })
    }

    fn build(&self, context: &Context) -> Outcome {
        let options = if context.device.divides_exactly { EXACT_OPTIONS } else { OPTIONS };
        api::build_program(self.0.raw, &[context.device.id], options, None, null_mut())
    }
}

impl Kernel {
    /// The most work-items in a group, which its need for registers may put below the device's.
    pub fn largest_group(&self, context: &Context) -> Result<usize> {
        let size =
            get_kernel_work_group_info(self.0.raw, context.device.id, CL_KERNEL_WORK_GROUP_SIZE);
        Ok(context.check("clGetKernelWorkGroupInfo", size)?.to_size().max(1))
    }

    /// # Safety
    ///
    /// No other thread may be using the kernel, and the argument must not be a pointer.
    pub unsafe fn set_value(&self, context: &Context, index: usize, words: &[u32]) -> Result<()> {
        let (size, value) = (size_of_val(words), words.as_ptr().cast());
        // SAFETY: the caller's promise. The driver checks the size, and copies the value.
        context.check("clSetKernelArg", unsafe {
            set_kernel_arg(self.0.raw, index as u32, size, value)
        })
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
        let raw = &buffer.object.raw;
        let (size, value) = (size_of_val(raw), std::ptr::from_ref(raw).cast());
        // SAFETY: as above.
        context.check("clSetKernelArg", unsafe {
            set_kernel_arg(self.0.raw, index as u32, size, value)
        })
    }
}
