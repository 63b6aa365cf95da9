//! An event: the end of an execution, or a fence that a client has given.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Instant;

use crate::error::{Error, Result, Status, bail};
use crate::lock;

#[derive(Clone)]
pub enum Event {
    Fence(Arc<OwnedFd>),
    Execution(Arc<Completion>),
}

#[derive(Default)]
pub struct Completion {
    result: Mutex<Option<Result>>,
    ended: Condvar,
    /// The client's end of a [`Signal`]'s socket.
    fence: Option<OwnedFd>,
}

/// Ends an execution's event.
pub struct Signal {
    completion: Arc<Completion>,
    socket: Option<UnixStream>,
}

impl Event {
    /// The event of an execution that is about to start.
    ///
    /// Only a kernel's driver can make a sync file, so the fence is a socket that `poll` reports
    /// alike: readable after a success, and in error after a failure. Android's own clients hand
    /// fences to drivers, which would refuse a socket, so there the event has none.
    pub fn pending(has_fence: bool) -> Result<(Self, Signal)> {
        let connect = || {
            let (mut theirs, ours) = UnixStream::pair()?;
            // Closing a socket that has unread data puts its peer in error.
            theirs.write_all(&[0])?;
            Ok::<_, io::Error>((theirs.into(), ours))
        };
        let pair = (has_fence && cfg!(target_os = "linux")).then(connect).transpose();
        let exhausted = |why| Status::ResourceExhaustedTransient.because(why).about("no fence");
        let (fence, socket) = pair.map_err(exhausted)?.unzip();
        let completion = Arc::new(Completion { fence, ..Completion::default() });
        Ok((Self::Execution(completion.clone()), Signal { completion, socket }))
    }

    pub fn fence(&self) -> Result<&OwnedFd> {
        match self {
            Self::Fence(fence) => Ok(fence),
            Self::Execution(completion) => match &completion.fence {
                Some(fence) => Ok(fence),
                None => bail!("the event has no fence; wait for it instead"),
            },
        }
    }

    /// How it has ended, or `None` if it has not by the deadline.
    pub fn wait(&self, deadline: Option<Instant>) -> Option<Result> {
        let left = || deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match self {
            Self::Execution(completion) => {
                let Completion { result, ended, .. } = &**completion;
                let time = left().unwrap_or(std::time::Duration::MAX);
                let waited = ended.wait_timeout_while(lock(result), time, |it| it.is_none());
                waited.unwrap_or_else(PoisonError::into_inner).0.clone()
            }
            Self::Fence(fence) => loop {
                let rounded_up = left().map(|left| left.as_nanos().div_ceil(1_000_000));
                let timeout = rounded_up.map_or(-1, |time| time.try_into().unwrap_or(i32::MAX));
                let mut entry =
                    libc::pollfd { fd: fence.as_raw_fd(), events: libc::POLLIN, revents: 0 };
                // SAFETY: it is given one entry.
                match unsafe { libc::poll(&mut entry, 1, timeout) } {
                    0 if timeout == 0 => break None,
                    0 => {}
                    1 if entry.revents & (libc::POLLIN | libc::POLLERR) == libc::POLLIN => {
                        break Some(Ok(()));
                    }
                    -1 if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
                    _ => break Some(Err(Status::OpFailed.because("the fence reports an error"))),
                }
            },
        }
    }

    /// Fails unless all of `events` succeed in time.
    pub fn wait_for_all(events: &[Self], deadline: Option<Instant>) -> Result {
        events.iter().try_for_each(|event| match event.wait(deadline) {
            Some(result) => {
                result.map_err(|why| Status::OpFailed.because(why).about("a dependency"))
            }
            None => Err(Error::missed_deadline()),
        })
    }
}

impl Signal {
    pub fn end(self, result: Result) {
        // The fence goes first, so that it is signalled by the time that a wait returns.
        if let Some(mut socket) = self.socket.filter(|_| result.is_ok()) {
            // With the byte read, closing the socket is no error. A forked child may hold it open,
            // so it is also shut down.
            let _ = socket.read_exact(&mut [0]).and_then(|()| socket.shutdown(Shutdown::Write));
        }
        *lock(&self.completion.result) = Some(result);
        self.completion.ended.notify_all();
    }
}
