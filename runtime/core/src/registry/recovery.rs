//! What a runtime does about a backend that is lost.

use std::fmt;
use std::str::FromStr;

/// What happens when an isolated backend crashes or hangs, or any backend reports that its device
/// is lost. Its text forms are `fall-back`, `fail` and `restart:N`.
///
/// ```
/// use tenon::{Recovery, Runtime};
///
/// let runtime = Runtime::builder().recovery(Recovery::Restart(3)).build()?;
/// assert_eq!("restart:3".parse(), Ok(Recovery::Restart(3)));
/// # Ok::<(), tenon::Error>(())
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Recovery {
    /// Logs a warning, and does the load or run again on the network's other backends. The
    /// runtime does not use the backend again.
    #[default]
    FallBack,
    /// Gives an [`Error::Backend`](crate::Error::Backend) whose cause is
    /// [`DeviceLost`](tenon_plugin::ErrorKind::DeviceLost).
    Fail,
    /// Logs a warning, starts the backend anew and does the load or run again. Once a backend has
    /// been restarted this many times in the runtime's life, it falls back.
    Restart(u32),
}

impl Recovery {
    pub(super) fn restarts(self) -> u32 {
        if let Self::Restart(count) = self { count } else { 0 }
    }
}

impl FromStr for Recovery {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let restart = || text.strip_prefix("restart:")?.parse().ok().map(Self::Restart);
        match text {
            "fall-back" => Ok(Self::FallBack),
            "fail" => Ok(Self::Fail),
            _ => restart().ok_or_else(|| format!("`{text}` is not fall-back, fail or restart:N")),
        }
    }
}

impl fmt::Display for Recovery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FallBack => f.write_str("fall-back"),
            Self::Fail => f.write_str("fail"),
            Self::Restart(count) => write!(f, "restart:{count}"),
        }
    }
}
