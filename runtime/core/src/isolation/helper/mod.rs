//! The child's side: a main thread that takes orders, and a thread for each connection.

#[cfg(all(unix, any(test, fuzzing)))]
pub(super) mod fuzz;
mod outbox;
mod running;
mod server;
mod state;
mod weights;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use outbox::Outbox;
use serde::de::DeserializeOwned;
use server::Server;

use super::frame::Frame;
use super::os;
use super::protocol::{MARKER, Order};
use super::tensors::Tensors;
use super::watchdog::Activity;
use crate::Cancellation;
use crate::heartbeat::Heartbeat;
use crate::sync::lock;

/// The usual stack size of a main thread, on which a plugin would run without isolation.
const STACK_SIZE: usize = 8 << 20;

static MAY_BE_HELPER: AtomicBool = AtomicBool::new(false);

/// Lets this program be its own helper for [isolation](crate::RuntimeBuilder::isolate).
///
/// Call it first in `main`. In a process that a runtime has started as a helper it serves one
/// plugin and never returns; in any other it returns at once.
///
/// ```no_run
/// tenon::helper_main();
/// let runtime = tenon::Runtime::builder().isolate_all(true).build()?;
/// # Ok::<(), tenon::Error>(())
/// ```
pub fn helper_main() {
    if !is_helper() {
        return MAY_BE_HELPER.store(true, Ordering::Relaxed);
    }
    // Whatever went wrong, the host is gone or will notice.
    drop(os::become_helper().and_then(|orders| take_orders(&orders)));
    os::end_helper()
}

pub(super) fn is_helper() -> bool {
    std::env::args_os().skip(1).next_back().is_some_and(|last| last == MARKER)
}

pub(super) fn may_be_helper() -> bool {
    MAY_BE_HELPER.load(Ordering::Relaxed)
}

/// The helper's end of a connection.
struct Connection {
    pipe: Arc<File>,
    cancellation: Cancellation,
    heartbeat: Arc<Heartbeat>,
    tensors: Option<Tensors>,
    outbox: Arc<Outbox>,
}

impl Connection {
    fn new(pipe: File, cancellation: Cancellation, outbox: Arc<Outbox>) -> Self {
        Self {
            pipe: Arc::new(pipe),
            cancellation,
            heartbeat: Arc::default(),
            tensors: None,
            outbox,
        }
    }
}

/// What the main thread keeps of a connection, in order to carry out orders about it.
struct Handle {
    pipe: Arc<File>,
    cancellation: Cancellation,
    heartbeat: Arc<Heartbeat>,
}

impl Handle {
    fn of(Connection { pipe, cancellation, heartbeat, .. }: &Connection) -> Self {
        Self {
            pipe: pipe.clone(),
            cancellation: cancellation.clone(),
            heartbeat: heartbeat.clone(),
        }
    }
}

/// Returns when the host has gone.
fn take_orders(orders: &File) -> io::Result<()> {
    let (server, outbox) = (Arc::new(Server::default()), Outbox::install());
    let connections = Arc::new(Mutex::new(HashMap::<u64, Handle>::new()));
    let mut frame = Frame::default();
    loop {
        match receive(&mut frame, orders)? {
            Order::Cancel { connection } => {
                lock(&connections)
                    .get(&connection)
                    .into_iter()
                    .for_each(|connection| connection.cancellation.cancel());
            }
            Order::Report { connection } => {
                if let Some(Handle { pipe, heartbeat, .. }) = lock(&connections).get(&connection) {
                    let heartbeats = heartbeat.count() + server.task_heartbeats();
                    outbox.report(
                        pipe,
                        Activity { heartbeats, processor_time: os::processor_time() },
                    );
                }
            }
            Order::Connect { connection: number } => {
                let connection =
                    Connection::new(os::receive_file(orders)?, Cancellation::new(), outbox.clone());
                lock(&connections).insert(number, Handle::of(&connection));
                let (server, connections) = (server.clone(), connections.clone());
                let thread = std::thread::Builder::new().name("tenon-server".into());
                thread.stack_size(STACK_SIZE).spawn(move || {
                    // Abort on a panic: if only this thread ended, the host would see a hang.
                    if catch_unwind(AssertUnwindSafe(|| serve(&server, connection))).is_err() {
                        std::process::abort();
                    }
                    lock(&connections).remove(&number);
                })?;
            }
        }
    }
}

/// Returns when the host has closed the connection.
fn serve(server: &Server, mut connection: Connection) -> io::Result<()> {
    let mut frame = Frame::default();
    loop {
        let request = receive(&mut frame, &*connection.pipe)?;
        connection.outbox.begin(&connection.pipe);
        let reply = server.answer(request, &mut connection).unwrap_or_else(Into::into);
        connection.outbox.end(&connection.pipe, &reply)?;
    }
}

fn receive<T: DeserializeOwned>(frame: &mut Frame, pipe: impl io::Read) -> io::Result<T> {
    postcard::from_bytes(frame.receive(pipe)?).map_err(io::Error::other)
}
