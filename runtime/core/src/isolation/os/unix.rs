//! Socket pairs, descriptors passed over them, and a process group for each helper.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{Command, ExitStatus};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions};

use super::{KILLING_TIME, TICK};
use crate::isolation::transport::Transport;
use crate::sync::lock;

/// A host in C has not switched SIGPIPE off, and would die of writing to a dead helper.
#[cfg(not(target_vendor = "apple"))]
const QUIETLY: SendFlags = SendFlags::NOSIGNAL;
/// Apple's systems use the socket option `SO_NOSIGPIPE` instead.
#[cfg(target_vendor = "apple")]
const QUIETLY: SendFlags = SendFlags::empty();

/// The host's end of a connection.
pub struct Pipe(UnixStream);

/// Both ends of a new connection.
pub fn pipe() -> io::Result<(Pipe, File)> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(TICK))?;
    ours.set_write_timeout(Some(TICK))?;
    #[cfg(target_vendor = "apple")]
    net::sockopt::set_socket_nosigpipe(&ours, true)?;
    Ok((Pipe(ours), OwnedFd::from(theirs).into()))
}

impl Read for &Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.0).read(buffer)
    }
}

impl Write for &Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(net::send(&self.0, bytes, QUIETLY)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Memory without a name, which is gone when its last mapping and descriptor are.
#[cfg(any(target_os = "linux", target_os = "android"))]
pub fn shared_memory(size: usize) -> io::Result<File> {
    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
    let file = File::from(memfd_create("tenon", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    file.set_len(size as u64)?;
    // If the helper could shrink the file, the host would die of SIGBUS on reading it.
    fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}

/// Memory without a name, which is gone when its last mapping and descriptor are.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub fn shared_memory(size: usize) -> io::Result<File> {
    tempfile::tempfile().and_then(|file| file.set_len(size as u64).map(|()| file))
}

pub struct Child {
    pid: Pid,
    /// `None` once killed. Until the child is reaped, no other process can get its pid.
    unreaped: Mutex<Option<std::process::Child>>,
}

impl Child {
    /// The helper gets its own process group. So it misses the terminal's Ctrl-C, which the host
    /// may handle, and its children can be killed with it.
    pub fn spawn(mut command: Command, orders: File) -> io::Result<Self> {
        let child = command.stdin(orders).process_group(0).spawn()?;
        Ok(Self { pid: Pid::from_child(&child), unreaped: Mutex::new(Some(child)) })
    }

    /// Whether it has ended. Fails if the host program has reaped it.
    fn peek(&self) -> io::Result<bool> {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        Ok(process::waitid(WaitId::Pid(self.pid), options)?.is_some())
    }
}

impl Transport for Child {
    fn id(&self) -> u32 {
        self.pid.as_raw_nonzero().get().unsigned_abs()
    }

    fn has_ended(&self) -> bool {
        lock(&self.unreaped).is_none() || self.peek().unwrap_or(true)
    }

    fn kill(&self) -> Option<ExitStatus> {
        let mut child = lock(&self.unreaped).take().filter(|_| self.peek().is_ok())?;
        // Either may be gone already, and the plugin may have left the group.
        let _ = (process::kill_process_group(self.pid, Signal::KILL), child.kill());
        let began = Instant::now();
        while began.elapsed() < KILLING_TIME {
            match child.try_wait().ok()? {
                None => std::thread::sleep(Duration::from_micros(200)),
                status => return status,
            }
        }
        drop(std::thread::Builder::new().name("tenon-reaper".into()).spawn(move || child.wait()));
        None
    }

    fn send_file(&self, pipe: &Pipe, file: &File) -> io::Result<()> {
        pipe.send_file(file)
    }
}

impl Pipe {
    /// For [`receive_file`].
    pub fn send_file(&self, file: &File) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (descriptors, mut control) = ([file.as_fd()], SendAncillaryBuffer::new(&mut space));
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        retry_on_intr(|| net::sendmsg(&self.0, &[IoSlice::new(&[0])], &mut control, QUIETLY))?;
        Ok(())
    }
}

pub fn receive_file(pipe: &File) -> io::Result<File> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut byte, mut control) = ([0], RecvAncillaryBuffer::new(&mut space));
    let mut data = [IoSliceMut::new(&mut byte)];
    retry_on_intr(|| net::recvmsg(pipe, &mut data, &mut control, RecvFlags::empty()))?;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    let descriptor = descriptor.ok_or_else(|| io::Error::other("no descriptor arrived"))?;
    fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
    Ok(descriptor.into())
}

/// Prepares this process for a plugin, and gives the connection that was its standard input.
pub fn become_helper() -> io::Result<File> {
    let orders = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    // SAFETY: no handler is installed, and nothing in a helper relies on one.
    unsafe {
        // Rust's stack overflow handlers would swallow these signals if sent by `kill`.
        libc::signal(libc::SIGSEGV, libc::SIG_DFL);
        libc::signal(libc::SIGBUS, libc::SIG_DFL);
        // A terminal may stop a process outside its foreground group for printing.
        libc::signal(libc::SIGTTOU, libc::SIG_IGN);
    }
    // The connection normally closes when the host dies, but a fork of the host may hold it open,
    // so poll the parent too. PR_SET_PDEATHSIG would fire when the spawning thread ends.
    let host = parent_id();
    std::thread::Builder::new().name("tenon-lifeline".into()).spawn(move || {
        while parent_id() == host {
            std::thread::sleep(Duration::from_secs(1));
        }
        end_helper()
    })?;
    Ok(orders.into())
}

/// The CPU time of all threads of this process.
pub fn processor_time() -> Duration {
    // SAFETY: zero is valid for each field, and stays there if the call fails.
    let time = unsafe {
        let mut time: libc::timespec = std::mem::zeroed();
        libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Ends this process and its group now, without running any code of the plugin's.
pub fn end_helper() -> ! {
    let us = process::getpid();
    // There is no such group if a wrapper has started us.
    let _ = process::kill_process_group(us, Signal::KILL);
    let _ = process::kill_process(us, Signal::KILL);
    std::process::abort()
}
