//! One call into a helper: a request, a wait with a time limit, and a reply.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::MutexGuard;
use std::time::{Duration, Instant};

use tenon_plugin::Error;

use super::frame::Frame;
use super::process::{Fault, no_memory};
use super::protocol::{Order, Reply, Request};
use super::tensors::Tensors;
use super::watchdog::{JobSize, Watchdog};
use super::{Process, os};
use crate::backend::{Outcome, log_for};
use crate::interrupt;

/// A longer gap between two clock readings means that the host itself was suspended.
const LONGEST_GAP: Duration = Duration::from_millis(250);
/// How long an interrupted caller still waits, before it kills the helper.
const GRACE: Duration = Duration::from_millis(400);

/// A connection to one thread of the helper, which serves one call at a time.
pub(super) struct Connection {
    pub number: u64,
    pub pipe: os::Pipe,
    pub frame: Frame,
    pub tensors: Option<Tensors>,
}

pub(super) struct Call<'a> {
    /// Completes "the plugin died while".
    pub doing: &'static str,
    /// Overrides the default time limit.
    pub limit: Option<Duration>,
    /// For a call that may take longer than the limit while it makes progress.
    pub job: Option<JobSize>,
    pub is_cancelled: &'a dyn Fn() -> bool,
    pub progress: &'a dyn Fn(f32),
}

impl Call<'_> {
    pub fn new(doing: &'static str) -> Self {
        Self { doing, limit: None, job: None, is_cancelled: &|| false, progress: &|_| {} }
    }
}

pub(super) struct Exchange<'a> {
    /// Taken only by `drop`.
    connection: Option<Connection>,
    watch: Watch<'a>,
    _turn: Option<MutexGuard<'a, ()>>,
}

/// Decides how long to go on waiting.
struct Watch<'a> {
    process: &'a Process,
    call: Call<'a>,
    connection: u64,
    watchdog: Watchdog,
    last_look: Instant,
    interrupted_at: Option<Instant>,
    /// Whether the connection must not be reused: the helper might still answer an earlier request,
    /// or treat the next request as cancelled.
    is_poisoned: bool,
    was_cancelled: bool,
}

impl<'a> Exchange<'a> {
    pub fn new(
        process: &'a Process,
        connection: Connection,
        call: Call<'a>,
        turn: Option<MutexGuard<'a, ()>>,
    ) -> Self {
        let watch = Watch {
            process,
            watchdog: Watchdog::new(call.limit.unwrap_or(process.limits.call), call.job),
            call,
            connection: connection.number,
            last_look: Instant::now(),
            interrupted_at: None,
            is_poisoned: false,
            was_cancelled: false,
        };
        Self { connection: Some(connection), watch, _turn: turn }
    }

    /// Sends a request and returns the reply. A reply that reports a failure becomes an error.
    pub fn ask(&mut self, request: &Request) -> Outcome<Reply> {
        self.converse(request, None)
    }

    pub fn tell(&mut self, request: &Request) -> Outcome {
        let reply = self.converse(request, None)?;
        self.expect_done(&reply)
    }

    /// Sends a request followed by an open file.
    pub fn give(&mut self, request: &Request, file: &File) -> Outcome {
        let reply = self.converse(request, Some(file))?;
        self.expect_done(&reply)
    }

    /// Kills the helper, because its reply does not match the request.
    pub fn unexpected(&self) -> Error {
        self.watch.give_up(Fault::BadReply("it answers another request".into()))
    }

    /// This connection's shared memory, of at least this size.
    pub fn tensors(&mut self, size: usize) -> Outcome<&mut Tensors> {
        let tensors =
            match self.connection().tensors.take().filter(|tensors| tensors.size() >= size) {
                Some(tensors) => tensors,
                None => {
                    // Leave headroom, so that growing shapes do not need new memory in every run.
                    let size = size.saturating_add(size / 4);
                    let made =
                        os::shared_memory(size).and_then(|file| Ok((Tensors::map(&file)?, file)));
                    let (tensors, file) = made.map_err(|error| no_memory(size, &error))?;
                    self.give(&Request::ShareTensors, &file)?;
                    tensors
                }
            };
        Ok(self.connection().tensors.insert(tensors))
    }

    fn connection(&mut self) -> &mut Connection {
        self.connection.as_mut().expect("it is there until the exchange is dropped")
    }

    fn expect_done(&self, reply: &Reply) -> Outcome {
        if matches!(reply, Reply::Done) { Ok(()) } else { Err(self.unexpected()) }
    }

    fn converse(&mut self, request: &Request, file: Option<&File>) -> Outcome<Reply> {
        let encoded = self.connection().frame.encode(request);
        encoded.map_err(|error| Error::failed(format!("cannot ask its helper: {error}")))?;
        let Self { connection: Some(Connection { pipe, frame, .. }), watch, .. } = self else {
            unreachable!("the connection is there until the exchange is dropped")
        };
        watch.is_poisoned = true;
        let mut stream = Watched { pipe, watch, fault: None };
        let reply = stream.converse(frame, file);
        let Watched { fault, .. } = stream;
        let reply = reply.map_err(|noticed| watch.give_up(fault.unwrap_or(noticed)))?;
        watch.is_poisoned = false;
        reply.into_result()
    }
}

impl Drop for Exchange<'_> {
    fn drop(&mut self) {
        let Watch { process, is_poisoned, was_cancelled, .. } = self.watch;
        if let Some(connection) = self.connection.take().filter(|_| !is_poisoned && !was_cancelled)
        {
            process.put_back(connection);
        }
    }
}

impl Watch<'_> {
    fn give_up(&self, fault: Fault) -> Error {
        self.process.give_up(self.call.doing, fault)
    }

    fn look(&mut self) -> Result<(), Fault> {
        let now = Instant::now();
        let gap = now - std::mem::replace(&mut self.last_look, now);
        self.watchdog.pass(gap.min(LONGEST_GAP)).map_err(Fault::Hung)?;
        if self.watchdog.wants_report() {
            self.process.order(&Order::Report { connection: self.connection }, None)?;
        }
        if interrupt::is_interrupted()
            && self.interrupted_at.get_or_insert_with(Instant::now).elapsed() > GRACE
        {
            return Err(Fault::Interrupted);
        }
        if !self.was_cancelled && (self.call.is_cancelled)() {
            self.was_cancelled = true;
            self.process.order(&Order::Cancel { connection: self.connection }, None)?;
        }
        Ok(())
    }

    fn advance(&mut self, fraction: f32) {
        self.watchdog.note_fraction(fraction);
        if !fraction.is_nan() {
            (self.call.progress)(fraction);
        }
    }
}

/// A connection whose reads and writes block only until `watch` gives up.
struct Watched<'a, 'w> {
    pipe: &'a os::Pipe,
    watch: &'a mut Watch<'w>,
    /// The real cause of an `io::Error` returned by `Read` or `Write`.
    fault: Option<Fault>,
}

impl Watched<'_, '_> {
    fn converse(&mut self, frame: &mut Frame, file: Option<&File>) -> Result<Reply, Fault> {
        frame.send(&mut *self)?;
        if let Some(file) = file {
            self.watch.process.child().send_file(self.pipe, file)?;
        }
        loop {
            match Reply::decode(frame.receive(&mut *self)?).map_err(Fault::BadReply)? {
                Reply::Log { level, text } => {
                    log_for(self.watch.process.id.get().map(String::as_str), level, &text)
                }
                Reply::Progress(fraction) => self.watch.advance(fraction),
                Reply::Activity(activity) => self.watch.watchdog.note_activity(activity),
                reply => return Ok(reply),
            }
        }
    }

    fn retry(&mut self, mut step: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
        let is_tick = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
        };
        loop {
            if let Err(fault) = self.watch.look() {
                self.fault = Some(fault);
                return Err(ErrorKind::TimedOut.into());
            }
            match step() {
                // Do not wait for end of file: a child of the plugin may hold the pipe open.
                Err(error) if is_tick(&error) && self.watch.process.child().has_ended() => {
                    return step().map_err(|_| ErrorKind::BrokenPipe.into());
                }
                Err(error) if is_tick(&error) => {}
                outcome => return outcome,
            }
        }
    }
}

impl Read for Watched<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut pipe = self.pipe;
        let helper = self.watch.process.child();
        self.retry(|| {
            helper.before_read();
            pipe.read(buffer)
        })
    }
}

impl Write for Watched<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut pipe = self.pipe;
        self.retry(|| pipe.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
