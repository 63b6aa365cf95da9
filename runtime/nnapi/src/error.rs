//! The API's result codes, each with a reason for the log.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tenon::plugin::ErrorKind;

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(i32)]
pub enum Status {
    NoError = 0,
    OutOfMemory = 1,
    UnexpectedNull = 3,
    BadData = 4,
    OpFailed = 5,
    BadState = 6,
    Unmappable = 7,
    OutputInsufficientSize = 8,
    UnavailableDevice = 9,
    MissedDeadlineTransient = 10,
    ResourceExhaustedTransient = 12,
    ResourceExhaustedPersistent = 13,
    DeadObject = 14,
}

#[derive(Debug, Clone, thiserror::Error)]
#[error("{reason}")]
pub struct Error {
    pub status: Status,
    reason: String,
}

impl Status {
    pub fn because(self, reason: impl ToString) -> Error {
        Error { status: self, reason: reason.to_string() }
    }
}

impl Error {
    pub fn missed_deadline() -> Self {
        Status::MissedDeadlineTransient.because("its timeout, or that of a loop, has passed")
    }

    /// Says what the reason is about.
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self { reason: format!("{subject}: {}", self.reason), ..self }
    }
}

/// Returns `BAD_DATA`, or the status that is named, with a formatted reason.
macro_rules! bail {
    ($status:ident, $($reason:tt)*) => {
        return Err($crate::error::Status::$status.because(format_args!($($reason)*)))
    };
    ($($reason:tt)*) => {
        $crate::error::bail!(BadData, $($reason)*)
    };
}

/// Bails unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($reason:tt)*) => {{
        let holds: bool = $condition;
        if !holds {
            $crate::error::bail!($($reason)*);
        }
    }};
}

pub(crate) use {bail, ensure};

impl From<tenon::Error> for Error {
    fn from(error: tenon::Error) -> Self {
        use tenon::Error::{Backend, Binding, Cancelled, Graph, Model, Setting, Unplaced};
        let status = match &error {
            Cancelled => return Self::missed_deadline(),
            _ if error.is_out_of_memory() => Status::OutOfMemory,
            _ if error.limit().is_some() => Status::ResourceExhaustedPersistent,
            Model(_) | Graph(_) | Binding(_) | Setting(_) | Unplaced { .. } => Status::BadData,
            Backend { cause, .. } => match cause.kind() {
                ErrorKind::Busy => Status::ResourceExhaustedTransient,
                ErrorKind::DeviceLost => Status::DeadObject,
                ErrorKind::Unavailable => Status::UnavailableDevice,
                _ => Status::OpFailed,
            },
            _ => Status::OpFailed,
        };
        status.because(error)
    }
}

impl From<tenon::ModelError> for Error {
    fn from(error: tenon::ModelError) -> Self {
        tenon::Error::from(error).into()
    }
}

impl From<tenon::graph::Error> for Error {
    fn from(error: tenon::graph::Error) -> Self {
        tenon::Error::from(error).into()
    }
}

/// Turns a panic into an error. The panic's own message has been printed by then.
pub fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| bail!(OpFailed, "Tenon panicked"))
}
