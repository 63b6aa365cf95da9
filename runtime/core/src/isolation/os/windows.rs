//! Named pipes, handles duplicated into the helper, and a job object around it.
//!
//! Each call of the system is given live handles, and pointers to values that outlive it: that is
//! the reason for every `unsafe` block here that does not give another.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::os::windows::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::ptr::{null, null_mut};
use std::sync::Mutex;
use std::time::Duration;

use windows_sys::Win32::Foundation::{
    DUPLICATE_SAME_ACCESS, DuplicateHandle, ERROR_IO_PENDING, ERROR_OPERATION_ABORTED, FILETIME,
    HANDLE, INVALID_HANDLE_VALUE, WAIT_OBJECT_0,
};
use windows_sys::Win32::Storage::FileSystem::{
    FILE_FLAG_FIRST_PIPE_INSTANCE, FILE_FLAG_OVERLAPPED, PIPE_ACCESS_DUPLEX, ReadFile, WriteFile,
};
use windows_sys::Win32::System::Diagnostics::Debug::{
    EXCEPTION_POINTERS, SEM_FAILCRITICALERRORS, SEM_NOGPFAULTERRORBOX, SetErrorMode,
    SetUnhandledExceptionFilter,
};
use windows_sys::Win32::System::IO::{CancelIoEx, GetOverlappedResult, OVERLAPPED};
use windows_sys::Win32::System::JobObjects::{
    AssignProcessToJobObject, CreateJobObjectW, JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectExtendedLimitInformation, SetInformationJobObject, TerminateJobObject,
};
use windows_sys::Win32::System::Pipes::{CreateNamedPipeW, PIPE_REJECT_REMOTE_CLIENTS};
use windows_sys::Win32::System::Threading::{
    CREATE_NO_WINDOW, CreateEventW, GetCurrentProcess, GetProcessTimes, TerminateProcess,
    WaitForSingleObject,
};

use super::{KILLING_TIME, TICK};
use crate::isolation::transport::Transport;
use crate::sync::lock;

const PIPE_BUFFER: u32 = 1 << 16;

fn check(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// # Safety
///
/// `handle` must be what a function that creates one has just returned.
unsafe fn own(handle: HANDLE) -> io::Result<OwnedHandle> {
    check((!handle.is_null() && handle != INVALID_HANDLE_VALUE).into())?;
    // SAFETY: the caller's promise.
    Ok(unsafe { OwnedHandle::from_raw_handle(handle) })
}

/// The host's end of a connection. One thread uses it at a time.
pub struct Pipe {
    handle: OwnedHandle,
    done: OwnedHandle,
}

/// Both ends of a new connection. An anonymous pipe could not be read with a timeout.
pub fn pipe() -> io::Result<(Pipe, File)> {
    let unique = RandomState::new().hash_one(0);
    let name = format!(r"\\.\pipe\tenon-{}-{unique:x}", std::process::id());
    let wide: Vec<u16> = name.encode_utf16().chain([0]).collect();
    let access = PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | FILE_FLAG_FIRST_PIPE_INSTANCE;
    let (mode, size) = (PIPE_REJECT_REMOTE_CLIENTS, PIPE_BUFFER);
    // SAFETY: see the head of this file.
    let pipe = unsafe {
        Pipe {
            handle: own(CreateNamedPipeW(wide.as_ptr(), access, mode, 1, size, size, 0, null()))?,
            done: own(CreateEventW(null(), 1, 0, null()))?,
        }
    };
    // The pipe allows one instance, so if this open succeeds, nobody else has connected.
    Ok((pipe, File::options().read(true).write(true).open(name)?))
}

impl Pipe {
    /// Starts an overlapped operation, and cancels it if it takes longer than `patience`.
    fn transfer(
        &self,
        patience: Duration,
        start: impl FnOnce(HANDLE, *mut OVERLAPPED) -> i32,
    ) -> io::Result<usize> {
        let (pipe, done) = (self.handle.as_raw_handle(), self.done.as_raw_handle());
        let (mut operation, mut count) = (OVERLAPPED { hEvent: done, ..Default::default() }, 0);
        let is = |error: &io::Error, code: u32| error.raw_os_error() == Some(code as i32);
        match check(start(pipe, &raw mut operation)) {
            Err(error) if !is(&error, ERROR_IO_PENDING) => return Err(error),
            _ => {}
        }
        // SAFETY: the last call waits until the system has let go of `operation` and the buffer.
        let outcome = unsafe {
            if WaitForSingleObject(done, patience.as_millis() as u32) != WAIT_OBJECT_0 {
                CancelIoEx(pipe, &raw const operation);
            }
            check(GetOverlappedResult(pipe, &raw const operation, &mut count, 1))
        };
        match outcome {
            Err(error) if count == 0 && is(&error, ERROR_OPERATION_ABORTED) => {
                Err(ErrorKind::WouldBlock.into())
            }
            Err(error) if count == 0 => Err(error),
            _ => Ok(count as usize),
        }
    }
}

impl Read for &Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let size = buffer.len().min(PIPE_BUFFER as usize) as u32;
        // SAFETY: `transfer` returns only when the operation is over.
        self.transfer(TICK, |pipe, operation| unsafe {
            ReadFile(pipe, buffer.as_mut_ptr(), size, null_mut(), operation)
        })
    }
}

impl Write for &Pipe {
    /// A blocked write cannot be retried, since part of it may have been read. The helper is always
    /// reading when the host writes, so a write times out only if the helper is frozen.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let size = bytes.len().min(PIPE_BUFFER as usize) as u32;
        // SAFETY: as in `read`.
        let written = self.transfer(KILLING_TIME, |pipe, operation| unsafe {
            WriteFile(pipe, bytes.as_ptr(), size, null_mut(), operation)
        });
        written.map_err(|_| ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A temporary file, which the system keeps in memory if it can, and deletes with its last
/// handle. It cannot be cut short while it is mapped.
pub fn shared_memory(size: usize) -> io::Result<File> {
    tempfile::tempfile().and_then(|file| file.set_len(size as u64).map(|()| file))
}

pub struct Child {
    child: Mutex<std::process::Child>,
    /// Closing the job, as when the host dies, kills every process in it.
    job: OwnedHandle,
}

impl Child {
    /// Without the host's console, the helper is spared its Ctrl-C, which the host may handle.
    pub fn spawn(mut command: Command, orders: File) -> io::Result<Self> {
        let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags =
            JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
        let (class, size) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
        // SAFETY: see the head of this file.
        let job = unsafe {
            let job = own(CreateJobObjectW(null(), null()))?;
            let limits = (&raw const limits).cast();
            check(SetInformationJobObject(job.as_raw_handle(), class, limits, size))?;
            job
        };
        let mut child = command.stdin(Stdio::piped()).creation_flags(CREATE_NO_WINDOW).spawn()?;
        // SAFETY: see the head of this file. If the host's own job forbids this, the helper still
        // ends with its connection.
        unsafe { AssignProcessToJobObject(job.as_raw_handle(), child.as_raw_handle()) };
        // Each C runtime in the helper keeps its initial stdin, so stdin cannot be the connection.
        // It carries only the connection's handle. If this write fails, the greeting fails.
        let input = child.stdin.take();
        let child = Self { child: Mutex::new(child), job };
        drop(input.map(|input| child.send_handle(input, &orders)));
        Ok(child)
    }

    /// For [`receive_file`].
    fn send_handle(&self, mut pipe: impl Write, file: &File) -> io::Result<()> {
        let (helper, mut theirs) = (lock(&self.child).as_raw_handle(), null_mut());
        // SAFETY: see the head of this file.
        check(unsafe {
            let (us, file) = (GetCurrentProcess(), file.as_raw_handle());
            DuplicateHandle(us, file, helper, &mut theirs, 0, 0, DUPLICATE_SAME_ACCESS)
        })?;
        pipe.write_all(&theirs.addr().to_le_bytes())
    }
}

impl Transport for Child {
    fn id(&self) -> u32 {
        lock(&self.child).id()
    }

    fn has_ended(&self) -> bool {
        !matches!(lock(&self.child).try_wait(), Ok(None))
    }

    fn kill(&self) -> Option<ExitStatus> {
        let mut child = lock(&self.child);
        drop(child.kill());
        // SAFETY: see the head of this file.
        unsafe {
            TerminateJobObject(self.job.as_raw_handle(), 1);
            WaitForSingleObject(child.as_raw_handle(), KILLING_TIME.as_millis() as u32);
        }
        child.try_wait().ok()?
    }

    fn send_file(&self, pipe: &Pipe, file: &File) -> io::Result<()> {
        self.send_handle(pipe, file)
    }
}

pub fn receive_file(mut pipe: impl Read) -> io::Result<File> {
    let mut handle = [0; size_of::<usize>()];
    pipe.read_exact(&mut handle)?;
    let handle = std::ptr::without_provenance_mut(usize::from_le_bytes(handle));
    // SAFETY: the host has made this handle in our process, for us to own.
    Ok(unsafe { File::from_raw_handle(handle) })
}

/// Prepares this process for a plugin, and gives the connection that its standard input names.
pub fn become_helper() -> io::Result<File> {
    /// A dialog or a debugger would turn a crash into a hang.
    unsafe extern "system" fn die(exception: *const EXCEPTION_POINTERS) -> i32 {
        // SAFETY: the system passes a valid exception.
        unsafe {
            let code = (*(*exception).ExceptionRecord).ExceptionCode;
            TerminateProcess(GetCurrentProcess(), code as u32)
        }
    }

    // SAFETY: see the head of this file.
    unsafe {
        SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
        SetUnhandledExceptionFilter(Some(die));
    }
    receive_file(io::stdin())
}

/// The CPU time of all threads of this process.
pub fn processor_time() -> Duration {
    let mut times = [FILETIME { dwLowDateTime: 0, dwHighDateTime: 0 }; 4];
    let [created, exited, kernel, user] = &mut times;
    // SAFETY: see the head of this file.
    unsafe { GetProcessTimes(GetCurrentProcess(), created, exited, kernel, user) };
    let ticks =
        |time: &FILETIME| (u64::from(time.dwHighDateTime) << 32) | u64::from(time.dwLowDateTime);
    Duration::from_nanos(100 * (ticks(kernel) + ticks(user)))
}

/// Ends this process now, without running any code of the plugin's.
pub fn end_helper() -> ! {
    // SAFETY: see the head of this file.
    unsafe { TerminateProcess(GetCurrentProcess(), 1) };
    std::process::abort()
}
