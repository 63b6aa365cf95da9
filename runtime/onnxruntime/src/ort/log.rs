//! Passes Tenon's log to a session's logger.

use std::io::{self, Write};

use anyhow::Result;
use ort_sys::OrtLogger;
use ort_sys::OrtLoggingLevel::{
    self, ORT_LOGGING_LEVEL_ERROR as ERROR, ORT_LOGGING_LEVEL_INFO as INFO,
    ORT_LOGGING_LEVEL_VERBOSE as VERBOSE, ORT_LOGGING_LEVEL_WARNING as WARNING,
};
use tracing::level_filters::LevelFilter;
use tracing::{Dispatch, Level, Metadata, dispatcher};
use tracing_subscriber::fmt::MakeWriter;

use super::{Lent, c_text};

/// By ONNX Runtime's number for each severity.
const LEVELS: [(Level, OrtLoggingLevel); 4] =
    [(Level::DEBUG, VERBOSE), (Level::INFO, INFO), (Level::WARN, WARNING), (Level::ERROR, ERROR)];

#[derive(Clone)]
pub struct Log(Dispatch);

impl Log {
    /// The logger is used only inside [`during`](Self::during), and has to be alive only then.
    pub fn new(logger: Lent<'static, OrtLogger>) -> Result<Self> {
        let least = LEVELS.get(logger.code(logger.api.Logger_GetLoggingSeverityLevel)? as usize);
        let log = tracing_subscriber::fmt()
            .with_writer(Lines(logger, VERBOSE))
            .with_max_level(LevelFilter::from(least.map(|&(level, _)| level)));
        Ok(Self(Dispatch::new(log.without_time().with_level(false).with_target(false).finish())))
    }

    pub fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        dispatcher::with_default(&self.0, work)
    }
}

/// Takes a whole line with each write.
struct Lines(Lent<'static, OrtLogger>, OrtLoggingLevel);

impl MakeWriter<'_> for Lines {
    type Writer = Self;

    fn make_writer(&self) -> Self {
        Self(self.0, self.1)
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Self {
        let known = LEVELS.iter().find(|(level, _)| level == event.level());
        Self(self.0, known.map_or(VERBOSE, |&(_, severity)| severity))
    }
}

impl Write for Lines {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let (Self(Lent { api, raw }, severity), place) = (&*self, c"Tenon".as_ptr());
        let message = c_text(String::from_utf8_lossy(line).trim());
        // SAFETY: any thread may log, and the three texts are C strings.
        let status = unsafe {
            (api.Logger_LogMessage)(*raw, *severity, message.as_ptr(), place, 0, c"".as_ptr())
        };
        api.check(status).map(|()| line.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
