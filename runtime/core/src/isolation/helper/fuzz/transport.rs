//! The helpers of a fuzzed conversation, which work on the host's thread and never wait.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::process::{Command, ExitStatus};
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::mutations::Replacement;
use super::{FuzzedBackend, Mutations};
use crate::Cancellation;
use crate::backend::PluginTable;
use crate::isolation::frame::Frame;
use crate::isolation::helper::{Connection, Server, receive};
use crate::isolation::os;
use crate::isolation::protocol::{Order, Reply, Request};
use crate::isolation::transport::Transport;

thread_local! {
    static STATE: RefCell<Option<(Mutations, Vec<Helper>)>> = const { RefCell::new(None) };
}

struct Helper {
    orders: File,
    connections: Vec<Connection>,
    server: Server,
}

/// Runs `host`, and returns its result and the mutations with their transcript.
pub(super) fn with<T>(mutations: Mutations, host: impl FnOnce() -> T) -> (T, Mutations) {
    STATE.set(Some((mutations, Vec::new())));
    (host(), STATE.take().expect("conversations do not nest").0)
}

/// Takes the place of a new process.
pub(super) fn spawn(_: Command, orders: File) -> io::Result<Box<dyn Transport>> {
    let helper =
        Helper { orders: non_blocking(orders), connections: Vec::new(), server: Server::default() };
    STATE.with_borrow_mut(|state| state.as_mut().expect("a conversation is on").1.push(helper));
    Ok(Box::new(InThread))
}

struct InThread;

impl Transport for InThread {
    fn id(&self) -> u32 {
        std::process::id()
    }

    /// Always true, so that the host never waits: any reply is written before the host reads.
    fn has_ended(&self) -> bool {
        true
    }

    fn kill(&self) -> Option<ExitStatus> {
        None
    }

    fn send_file(&self, pipe: &os::Pipe, file: &File) -> io::Result<()> {
        pipe.send_file(file)
    }

    fn before_read(&self) {
        STATE.with_borrow_mut(|state| {
            if let Some((mutations, helpers)) = state {
                helpers.iter_mut().for_each(|helper| helper.serve(mutations));
            }
        });
    }
}

fn non_blocking(pipe: File) -> File {
    rustix::io::ioctl_fionbio(&pipe, true).expect("it is a socket");
    pipe
}

impl Helper {
    fn serve(&mut self, mutations: &mut Mutations) {
        while let Ok(Order::Connect { .. }) = receive(&mut Frame::default(), &self.orders) {
            let pipe = os::receive_file(&self.orders).expect("a connection follows its order");
            self.connections.push(Connection::new(
                non_blocking(pipe),
                Cancellation::new(),
                Arc::default(),
            ));
        }
        self.connections.retain_mut(|connection| {
            match answer(&self.server, connection, mutations) {
                Ok(()) => true,
                Err(error) => error.kind() == ErrorKind::WouldBlock,
            }
        });
    }
}

/// Any error but `WouldBlock` closes the connection.
fn answer(
    server: &Server,
    connection: &mut Connection,
    mutations: &mut Mutations,
) -> io::Result<()> {
    let mut frame = Frame::default();
    let message = frame.receive(&*connection.pipe)?.to_vec();
    let request = match mutations.replace(&message) {
        Some(Replacement { is_raw: true, bytes }) => receive(&mut frame, &bytes[..]),
        Some(Replacement { bytes, .. }) => postcard::from_bytes(&bytes).map_err(io::Error::other),
        None => postcard::from_bytes(&message).map_err(io::Error::other),
    };
    let reply = match request {
        // No request opens a library here, or ends the process.
        Ok(Request::Open(_)) => {
            Some(server.adopt(PluginTable::linked::<FuzzedBackend>().expect("a table")))
        }
        Ok(Request::Exit) | Err(_) => None,
        Ok(request) => Some(server.answer(request, connection).unwrap_or_else(Into::into)),
    };
    let truth = reply.as_ref().map(postcard::to_stdvec).transpose().map_err(io::Error::other)?;
    let mut send =
        |bytes: &[u8]| frame.encode(&Verbatim(bytes)).and_then(|()| frame.send(&*connection.pipe));
    match mutations.replace(truth.as_deref().unwrap_or_default()) {
        Some(Replacement { is_raw: true, bytes }) => {
            return (&*connection.pipe).write_all(&bytes).and(Err(ErrorKind::BrokenPipe.into()));
        }
        Some(Replacement { bytes, .. }) => {
            send(&bytes)?;
            if !matches!(
                Reply::decode(&bytes),
                Ok(Reply::Log { .. } | Reply::Progress(_) | Reply::Activity(_))
            ) {
                return Ok(());
            }
        }
        None => {}
    }
    send(&truth.ok_or(ErrorKind::BrokenPipe)?)
}

/// Bytes that are encoded as themselves.
struct Verbatim<'a>(&'a [u8]);

impl Serialize for Verbatim<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::SerializeTuple;
        let mut tuple = serializer.serialize_tuple(self.0.len())?;
        self.0.iter().try_for_each(|byte| tuple.serialize_element(byte))?;
        tuple.end()
    }
}
