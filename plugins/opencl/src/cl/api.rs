//! The part of OpenCL 1.2 that GpuCl calls, and the library that has it.

use std::ffi::{OsString, c_char, c_void};
use std::sync::LazyLock;

use libloading::Library;

/// A platform, device, context, queue, buffer, program, kernel or event.
pub type Raw = *mut c_void;

/// Asks an object for a property: its name, the room for the value, the value, and its real size.
pub type Query = unsafe extern "system" fn(Raw, u32, usize, *mut c_void, *mut usize) -> i32;
/// Asks an object for a property that it has on one device.
pub type DeviceQuery =
    unsafe extern "system" fn(Raw, Raw, u32, usize, *mut c_void, *mut usize) -> i32;
pub type Release = unsafe extern "system" fn(Raw) -> i32;

macro_rules! entries {
    ($($field:ident = $symbol:literal: $type:ty;)*) => {
        /// The driver's functions.
        pub struct Api {
            $(pub $field: $type,)*
            _library: Library,
        }

        impl Api {
            /// # Safety
            ///
            /// The library must implement OpenCL.
            unsafe fn bind(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of the specification, and the library is kept.
                unsafe { Ok(Self { $($field: *library.get($symbol)?,)* _library: library }) }
            }
        }
    };
}

// A command ends in the number of events to wait for, their list, and where to put its own event.
// A function that makes an object ends in where to put its status. Callbacks are always null.
entries! {
    platforms = "clGetPlatformIDs": unsafe extern "system" fn(u32, *mut Raw, *mut u32) -> i32;
    platform_info = "clGetPlatformInfo": Query;
    devices = "clGetDeviceIDs": unsafe extern "system" fn(Raw, u64, u32, *mut Raw, *mut u32) -> i32;
    device_info = "clGetDeviceInfo": Query;
    create_context = "clCreateContext": unsafe extern "system" fn(
        *const isize, u32, *const Raw, *const c_void, *mut c_void, *mut i32) -> Raw;
    release_context = "clReleaseContext": Release;
    create_queue = "clCreateCommandQueue": unsafe extern "system" fn(Raw, Raw, u64, *mut i32) -> Raw;
    release_queue = "clReleaseCommandQueue": Release;
    create_buffer = "clCreateBuffer": unsafe extern "system" fn(
        Raw, u64, usize, *mut c_void, *mut i32) -> Raw;
    release_buffer = "clReleaseMemObject": Release;
    program_from_source = "clCreateProgramWithSource": unsafe extern "system" fn(
        Raw, u32, *const *const c_char, *const usize, *mut i32) -> Raw;
    program_from_binary = "clCreateProgramWithBinary": unsafe extern "system" fn(
        Raw, u32, *const Raw, *const usize, *const *const u8, *mut i32, *mut i32) -> Raw;
    build_program = "clBuildProgram": unsafe extern "system" fn(
        Raw, u32, *const Raw, *const c_char, *const c_void, *mut c_void) -> i32;
    program_info = "clGetProgramInfo": Query;
    build_info = "clGetProgramBuildInfo": DeviceQuery;
    release_program = "clReleaseProgram": Release;
    create_kernel = "clCreateKernel": unsafe extern "system" fn(Raw, *const c_char, *mut i32) -> Raw;
    group_info = "clGetKernelWorkGroupInfo": DeviceQuery;
    set_argument = "clSetKernelArg": unsafe extern "system" fn(Raw, u32, usize, *const c_void) -> i32;
    release_kernel = "clReleaseKernel": Release;
    launch = "clEnqueueNDRangeKernel": unsafe extern "system" fn(
        Raw, Raw, u32, *const usize, *const usize, *const usize, u32, *const Raw, *mut Raw) -> i32;
    write = "clEnqueueWriteBuffer": unsafe extern "system" fn(
        Raw, Raw, u32, usize, usize, *const c_void, u32, *const Raw, *mut Raw) -> i32;
    read = "clEnqueueReadBuffer": unsafe extern "system" fn(
        Raw, Raw, u32, usize, usize, *mut c_void, u32, *const Raw, *mut Raw) -> i32;
    mark = "clEnqueueMarkerWithWaitList": unsafe extern "system" fn(
        Raw, u32, *const Raw, *mut Raw) -> i32;
    flush = "clFlush": unsafe extern "system" fn(Raw) -> i32;
    finish = "clFinish": unsafe extern "system" fn(Raw) -> i32;
    wait = "clWaitForEvents": unsafe extern "system" fn(u32, *const Raw) -> i32;
    event_info = "clGetEventInfo": Query;
    event_time = "clGetEventProfilingInfo": Query;
    release_event = "clReleaseEvent": Release;
}

/// Opens the library at the first call, and keeps it for the life of the process, since drivers
/// do not survive being unloaded. The error says what was tried.
pub fn load() -> Result<&'static Api, &'static str> {
    static API: LazyLock<Result<Api, String>> = LazyLock::new(|| {
        let mut failures = Vec::new();
        for name in std::env::var_os("OPENCL_DYLIB_PATH").into_iter().chain(library_names()) {
            // SAFETY: a library of such a name implements OpenCL, or the user has said that it does.
            match unsafe { Library::new(&name).and_then(|library| Api::bind(library)) } {
                Ok(api) => return Ok(api),
                Err(error) => failures.push(match std::error::Error::source(&error) {
                    Some(cause) => cause.to_string(),
                    None => format!("{}: {error}", name.display()),
                }),
            }
        }
        Err(failures.join("; "))
    });
    API.as_ref().map_err(String::as_str)
}

fn library_names() -> Vec<OsString> {
    if cfg!(target_os = "android") {
        // Android has no loader: each vendor ships its driver, Mali's inside its OpenGL library.
        let lib = if cfg!(target_pointer_width = "64") { "lib64" } else { "lib" };
        let files = ["libOpenCL.so", "egl/libGLES_mali.so", "libPVROCL.so"];
        let paths = ["/vendor", "/system/vendor", "/system"]
            .into_iter()
            .flat_map(|root| files.map(|file| format!("{root}/{lib}/{file}").into()));
        ["libOpenCL.so".into()].into_iter().chain(paths).collect()
    } else if cfg!(target_vendor = "apple") {
        vec!["/System/Library/Frameworks/OpenCL.framework/OpenCL".into()]
    } else if cfg!(windows) {
        vec!["OpenCL.dll".into()]
    } else {
        // Some boards have their vendor's driver under the second name, and no loader.
        vec!["libOpenCL.so.1".into(), "libOpenCL.so".into()]
    }
}
