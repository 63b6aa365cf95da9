//! A helper process, from its start to its end.

use std::io;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use tenon_plugin::{Error, ErrorKind};

use super::exchange::{Call, Connection, Exchange};
use super::frame::Frame;
use super::launcher::Limits;
use super::os;
use super::protocol::{self, Order, Reply, Request};
use super::states::{self, States};
use super::transport::Transport;
use crate::backend::{HelperMemory, HelperProcess, Outcome};
use crate::sync::lock;

/// The greeting runs no plugin code, so the user's timeout, which may be short, does not apply.
const GREETING_LIMIT: Duration = Duration::from_secs(30);
/// A dying process closes its connections a moment before its status is known.
const DYING_TIME: Duration = Duration::from_secs(2);
/// The one call that a helper answers by exiting.
const UNLOADING: &str = "being unloaded";
const INTERRUPTED: &str = "its helper was killed, since a call was interrupted and did not stop";

pub(crate) struct Process {
    /// The plugin's file, for messages.
    plugin: String,
    /// The backend's id, once it is known.
    pub(super) id: OnceLock<String>,
    pub(super) limits: Limits,
    child: Box<dyn Transport>,
    orders: Mutex<(os::Pipe, Frame)>,
    idle: Mutex<Vec<Connection>>,
    next_connection: AtomicU64,
    /// Serialises calls to a single-threaded backend, so that queueing is not taken for a hang.
    pub(super) turn: OnceLock<Mutex<()>>,
    /// Whether the backend has been created. Before that, the code that starts it reports a death.
    pub(super) is_serving: AtomicBool,
    pub(super) states: States,
    end: OnceLock<End>,
    host: u32,
}

enum End {
    Clean,
    Death(String),
    /// The helper was killed because its caller was interrupted.
    Interrupted,
}

/// Why a helper is given up.
pub(super) enum Fault {
    /// The connection closed or broke: the helper has died, or is dying.
    Disconnected,
    Hung(Duration),
    BadReply(String),
    /// The caller was interrupted, and the call did not end in time.
    Interrupted,
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData | io::ErrorKind::OutOfMemory => {
                Self::BadReply(error.to_string())
            }
            _ => Self::Disconnected,
        }
    }
}

impl Process {
    pub(super) fn new(
        child: Box<dyn Transport>,
        orders: os::Pipe,
        plugin: String,
        limits: Limits,
    ) -> Self {
        Self {
            plugin,
            id: OnceLock::new(),
            limits,
            child,
            orders: Mutex::new((orders, Frame::default())),
            idle: Mutex::default(),
            next_connection: AtomicU64::new(0),
            turn: OnceLock::new(),
            is_serving: AtomicBool::new(false),
            states: States::default(),
            end: OnceLock::new(),
            host: std::process::id(),
        }
    }

    pub(super) fn greet(&self) -> Result<(), String> {
        let call = Call { limit: Some(GREETING_LIMIT.max(self.limits.call)), ..Call::new("") };
        let version = protocol::version();
        let why = match self.begin(call).and_then(|mut exchange| exchange.ask(&Request::Greet)) {
            Ok(Reply::Greeting(theirs)) if theirs == version => return Ok(()),
            Ok(Reply::Greeting(theirs)) => format!("it is Tenon {theirs}, and this is {version}"),
            Err(error) if self.death().is_none() => error.to_string(),
            _ => "it does not answer as one; it must call tenon::helper_main() first".into(),
        };
        self.give_up("", Fault::BadReply(String::new()));
        Err(why)
    }

    /// What happened, if the helper has been found dead or has been killed.
    fn death(&self) -> Option<&str> {
        match self.end.get()? {
            End::Death(reason) => Some(reason),
            End::Interrupted => Some(INTERRUPTED),
            End::Clean => None,
        }
    }

    /// Whether we are a fork of the process that started it. A fork must neither write to the
    /// connections that it has inherited nor end the helper.
    pub fn is_inherited(&self) -> bool {
        std::process::id() != self.host
    }

    /// The error that every call returns in a fork of the host.
    pub fn left_behind() -> Error {
        Error::new(ErrorKind::DeviceLost, "its helper stayed behind at a fork")
    }

    /// Takes a connection for one call.
    pub(super) fn begin<'a>(&'a self, call: Call<'a>) -> Outcome<Exchange<'a>> {
        if self.is_inherited() {
            return Err(Self::left_behind());
        }
        let turn = self.turn.get().map(lock);
        if let Some(end) = self.end.get() {
            return Err(end.error());
        }
        let idle = lock(&self.idle).pop();
        let connection = idle.map_or_else(|| self.connect(call.doing), Ok)?;
        Ok(Exchange::new(self, connection, call, turn))
    }

    /// Makes a call that returns no value.
    pub(super) fn tell(&self, doing: &'static str, request: &Request) -> Outcome {
        self.begin(Call::new(doing))?.tell(request)
    }

    pub(super) fn put_back(&self, connection: Connection) {
        if self.end.get().is_none() {
            lock(&self.idle).push(connection);
        }
    }

    /// Each idle connection holds a thread of the helper, and perhaps shared memory.
    pub(super) fn close_idle_connections(&self) {
        if !self.is_inherited() {
            lock(&self.idle).clear();
        }
    }

    fn connect(&self, doing: &str) -> Outcome<Connection> {
        let (pipe, theirs) = os::pipe().map_err(|error| {
            Error::failed(format!("cannot open a connection to its helper: {error}"))
        })?;
        let number = self.next_connection.fetch_add(1, Ordering::Relaxed);
        self.order(&Order::Connect { connection: number }, Some(&theirs))
            .map_err(|error| self.give_up(doing, error.into()))?;
        Ok(Connection { number, pipe, frame: Frame::default(), tensors: None })
    }

    /// Orders are a few bytes each, and so are sent whole or not at all.
    pub(super) fn order(&self, order: &Order, file: Option<&std::fs::File>) -> io::Result<()> {
        let (pipe, frame) = &mut *lock(&self.orders);
        frame.encode(order)?;
        self.await_room(|| frame.send(&*pipe))?;
        file.map_or(Ok(()), |file| self.await_room(|| self.child.send_file(&*pipe, file)))
    }

    /// Retries while the pipe is full, as when hundreds of threads connect before the helper runs.
    fn await_room(&self, send: impl Fn() -> io::Result<()>) -> io::Result<()> {
        let began = Instant::now();
        loop {
            let may_wait = || began.elapsed() < self.limits.call && !self.child.has_ended();
            match send() {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock && may_wait() => {}
                outcome => return outcome,
            }
        }
    }

    pub(super) fn child(&self) -> &dyn Transport {
        &*self.child
    }

    /// Kills the helper if need be, and says what happened. Only the first fault counts.
    pub(super) fn give_up(&self, doing: &str, fault: Fault) -> Error {
        let end = self.end.get_or_init(|| {
            let has_ended = matches!(fault, Fault::Disconnected) && self.ends_within(DYING_TIME);
            let status = self.child.kill();
            lock(&self.idle).clear();
            if doing == UNLOADING && has_ended && status.is_none_or(|status| status.success()) {
                return End::Clean;
            }
            let Some(reason) = self.describe_fault(doing, fault, has_ended, status) else {
                tracing::info!(backend = self.id.get(), "{INTERRUPTED}");
                return End::Interrupted;
            };
            if self.is_serving.load(Ordering::Relaxed) {
                tracing::warn!(backend = self.id.get(), "{reason}");
            }
            End::Death(reason)
        });
        end.error()
    }

    /// What the plugin did, if it is to blame.
    fn describe_fault(
        &self,
        doing: &str,
        fault: Fault,
        has_ended: bool,
        status: Option<ExitStatus>,
    ) -> Option<String> {
        let what = match (fault, status) {
            (Fault::Interrupted, _) => return None,
            (Fault::Hung(limit), _) => {
                format!("hung while {doing}, and was killed after {limit:?}")
            }
            (Fault::BadReply(why), _) => {
                format!("sent a bad reply while {doing}, and was killed: {why}")
            }
            (Fault::Disconnected, _) if !has_ended => {
                format!("closed its connection to the host while {doing}, and was killed")
            }
            (Fault::Disconnected, Some(status)) => format!("died while {doing}, with {status}"),
            // A host that ignores SIGCHLD, or reaps every child, has taken the status.
            (Fault::Disconnected, None) => format!("died while {doing}"),
        };
        Some(format!("the plugin {} {what}", self.plugin))
    }

    fn ends_within(&self, time: Duration) -> bool {
        let (began, mut pause) = (Instant::now(), Duration::from_micros(50));
        while !self.child.has_ended() && began.elapsed() < time {
            std::thread::sleep(pause);
            pause = os::TICK.min(pause * 2);
        }
        self.child.has_ended()
    }

    /// Destroys the backend, and lets the helper exit, which runs the library's finalisers.
    pub fn finish(&self) -> Result<(), &str> {
        drop(self.tell("being destroyed", &Request::Destroy));
        let call = Call { limit: Some(self.limits.library), ..Call::new(UNLOADING) };
        if self.begin(call).and_then(|mut exchange| exchange.ask(&Request::Exit)).is_ok() {
            self.give_up(UNLOADING, Fault::BadReply("it did not exit".into()));
        }
        self.death().map_or(Ok(()), Err)
    }
}

impl HelperProcess for Process {
    fn pid(&self) -> Option<u32> {
        (!self.is_inherited() && self.end.get().is_none()).then(|| self.child.id())
    }

    fn loss(&self) -> Option<Error> {
        let death = self.death().map(|reason| Error::new(ErrorKind::DeviceLost, reason));
        death.or_else(|| self.is_inherited().then(Self::left_behind))
    }

    fn is_blameless(&self) -> bool {
        self.is_inherited() || matches!(self.end.get(), Some(End::Interrupted))
    }

    fn share_memory(self: Arc<Self>, size: usize) -> Outcome<Box<dyn HelperMemory>> {
        states::share(&self, size)
    }
}

impl End {
    fn error(&self) -> Error {
        let reason = match self {
            Self::Death(reason) => reason,
            Self::Interrupted => INTERRUPTED,
            Self::Clean => "its helper has exited",
        };
        Error::new(ErrorKind::DeviceLost, reason)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if !self.is_inherited() {
            // A failure has been logged.
            let _ = self.finish();
            self.child.kill();
        }
    }
}

pub(super) fn no_memory(size: usize, error: &io::Error) -> Error {
    Error::new(
        ErrorKind::OutOfMemory,
        format!("cannot share {size} bytes with its helper: {error}"),
    )
}
