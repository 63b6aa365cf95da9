//! What the driver's functions return.

/// The error is the driver's status.
pub type Outcome<T = ()> = Result<T, i32>;

macro_rules! statuses {
    ($($name:ident = $code:literal,)*) => {
        $(pub const $name: i32 = $code;)*

        fn name(code: i32) -> &'static str {
            match code {
                $($name => concat!("CL_", stringify!($name)),)*
                _ => "an error",
            }
        }
    };
}

// Those that GpuCl acts on, or that a user is likely to meet. Any other is shown by its number.
statuses! {
    DEVICE_NOT_FOUND = -1,
    DEVICE_NOT_AVAILABLE = -2,
    COMPILER_NOT_AVAILABLE = -3,
    MEM_OBJECT_ALLOCATION_FAILURE = -4,
    OUT_OF_RESOURCES = -5,
    OUT_OF_HOST_MEMORY = -6,
    BUILD_PROGRAM_FAILURE = -11,
    EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST = -14,
    INVALID_VALUE = -30,
    INVALID_CONTEXT = -34,
    INVALID_COMMAND_QUEUE = -36,
    INVALID_BINARY = -42,
    INVALID_BUILD_OPTIONS = -43,
    INVALID_WORK_GROUP_SIZE = -54,
    INVALID_BUFFER_SIZE = -61,
    PLATFORM_NOT_FOUND_KHR = -1001,
    CONTEXT_TERMINATED_KHR = -1121,
}

pub fn outcome(code: i32) -> Outcome {
    if code == 0 { Ok(()) } else { Err(code) }
}

pub fn describe(call: &str, code: i32) -> String {
    format!("{call} gave {} ({code})", name(code))
}
