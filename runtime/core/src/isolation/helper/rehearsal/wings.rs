//! The helpers of a rehearsal, which work on the host's thread and never wait.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::script::Replacement;
use super::{Actor, Script};
use crate::Cancellation;
use crate::backend::Entries;
use crate::isolation::frame::Frame;
use crate::isolation::helper::{Line, Server, receive};
use crate::isolation::os;
use crate::isolation::protocol::{Order, Reply, Request};

thread_local! {
    static WINGS: RefCell<Option<(Script, Vec<Helper>)>> = const { RefCell::new(None) };
}

struct Helper {
    orders: File,
    lines: Vec<Line>,
    server: Server,
}

/// Gives what `host` gave, and the script as it was played.
pub(super) fn with<T>(script: Script, host: impl FnOnce() -> T) -> (T, Script) {
    WINGS.set(Some((script, Vec::new())));
    (host(), WINGS.take().expect("rehearsals do not nest").0)
}

/// Takes the place of a new process, if a rehearsal is on. Otherwise gives `orders` back.
pub fn adopt(orders: File) -> Option<File> {
    WINGS.with_borrow_mut(|wings| {
        let Some((_, helpers)) = wings else { return Some(orders) };
        helpers.push(Helper {
            orders: impatient(orders),
            lines: Vec::new(),
            server: Server::default(),
        });
        None
    })
}

/// Answers whatever has been asked.
pub fn serve() {
    WINGS.with_borrow_mut(|wings| {
        if let Some((script, helpers)) = wings {
            helpers.iter_mut().for_each(|helper| helper.serve(script));
        }
    });
}

fn impatient(pipe: File) -> File {
    rustix::io::ioctl_fionbio(&pipe, true).expect("it is a socket");
    pipe
}

impl Helper {
    fn serve(&mut self, script: &mut Script) {
        while let Ok(Order::Connect { .. }) = receive(&mut Frame::default(), &self.orders) {
            let pipe = os::receive_file(&self.orders).expect("a line follows its order");
            self.lines.push(Line::new(impatient(pipe), Cancellation::new(), Arc::default()));
        }
        self.lines.retain_mut(|line| match answer(&self.server, line, script) {
            Ok(()) => true,
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        });
    }
}

/// Any error but `WouldBlock` closes the line.
fn answer(server: &Server, line: &mut Line, script: &mut Script) -> io::Result<()> {
    let mut frame = Frame::default();
    let message = frame.receive(&*line.pipe)?.to_vec();
    let request = match script.replace(&message) {
        Some(Replacement { is_raw: true, bytes }) => receive(&mut frame, &bytes[..]),
        Some(Replacement { bytes, .. }) => postcard::from_bytes(&bytes).map_err(io::Error::other),
        None => postcard::from_bytes(&message).map_err(io::Error::other),
    };
    let reply = match request {
        // No request opens a library here, or ends the process.
        Ok(Request::Open(_)) => Some(server.adopt(Entries::linked::<Actor>().expect("a table"))),
        Ok(Request::Exit) | Err(_) => None,
        Ok(request) => Some(server.answer(request, line).unwrap_or_else(Into::into)),
    };
    let truth = reply.as_ref().map(postcard::to_stdvec).transpose().map_err(io::Error::other)?;
    let mut send =
        |bytes: &[u8]| frame.encode(&Verbatim(bytes)).and_then(|()| frame.send(&*line.pipe));
    match script.replace(truth.as_deref().unwrap_or_default()) {
        Some(Replacement { is_raw: true, bytes }) => {
            return (&*line.pipe).write_all(&bytes).and(Err(ErrorKind::BrokenPipe.into()));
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
