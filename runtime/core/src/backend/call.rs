//! Calls into a plugin: on which thread they run, and how they fail.

use std::ffi::c_char;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;

use tenon_abi::{TenonMessage, TenonStatus, Void};
use tenon_plugin::__private::wire;
use tenon_plugin::ErrorKind;

use crate::interrupt;
use crate::sync::{lock, wait_while};

/// What a plugin's entry gave.
pub(crate) type Outcome<T = ()> = tenon_plugin::Result<T>;

/// Runs the host's side of a callback, out of which nothing may unwind.
pub(super) fn contain<T>(body: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(body)).ok()
}

/// Makes calls on the caller's thread, or on the one thread that a backend insists on.
pub(super) struct Caller {
    thread: Option<OwnThread>,
    /// The process that has the backend's device, if a forked child must keep off it.
    device_owner: Option<u32>,
}

struct OwnThread {
    mailbox: Arc<Mailbox>,
    handle: JoinHandle<()>,
    process: u32,
}

impl OwnThread {
    /// The thread stayed with the parent, so a child would wait for it for ever.
    fn is_lost_to_fork(&self) -> bool {
        std::process::id() != self.process
    }
}

#[derive(Default)]
struct Mailbox {
    /// Held for the whole of a call.
    turn: Mutex<()>,
    letter: Mutex<Letter>,
    changed: Condvar,
}

#[derive(Default)]
enum Letter {
    #[default]
    None,
    Call(*mut dyn FnMut()),
    Stop,
}

// SAFETY: the sender sleeps while its closure runs, and the closures only call into the plugin.
unsafe impl Send for Letter {}

impl Caller {
    pub fn new(backend: &str, single_threaded: bool) -> std::io::Result<Self> {
        if !single_threaded {
            return Ok(Self { thread: None, device_owner: None });
        }
        let mailbox = Arc::<Mailbox>::default();
        let served = mailbox.clone();
        let handle = std::thread::Builder::new()
            .name(format!("tenon-{backend}"))
            .spawn(move || served.serve())?;
        let thread = OwnThread { mailbox, handle, process: std::process::id() };
        Ok(Self { thread: Some(thread), device_owner: None })
    }

    /// Keeps forked children from using the backend. The threads of its driver stay with the
    /// parent, so a child would wait for them for ever, in a run and also in a destructor.
    pub fn keep_device_to_this_process(&mut self) {
        self.device_owner = Some(std::process::id());
    }

    /// Fails in a forked child that must keep off the backend's device.
    pub fn check_device(&self) -> Outcome {
        if self.device_owner.is_none_or(|owner| owner == std::process::id()) {
            return Ok(());
        }
        let reason = "its device cannot be used after a fork; make a new runtime in this process, \
                      or isolate the backend";
        Err(tenon_plugin::Error::new(ErrorKind::Unavailable, reason))
    }

    /// Calls an entry that cannot fail. Allocates nothing.
    pub fn call(&self, entry: impl FnMut()) {
        if self.check_device().is_ok() {
            self.dispatch(entry);
        }
    }

    fn dispatch(&self, mut entry: impl FnMut()) {
        match &self.thread {
            Some(thread) if thread.is_lost_to_fork() => {}
            Some(thread) if thread.handle.thread().id() != std::thread::current().id() => {
                thread.mailbox.deliver(&mut entry)
            }
            _ => entry(),
        }
    }

    /// Calls an entry that takes a message and gives a status. Allocates nothing if it succeeds.
    pub fn try_call(&self, entry: impl FnMut(*const TenonMessage) -> TenonStatus) -> Outcome {
        self.check_device().and_then(|()| self.ask(entry))
    }

    /// Like [`try_call`](Self::try_call), for a question about a graph. A forked child asks these
    /// too, so that it can go on planning a model of which the device takes nothing.
    pub fn ask(&self, mut entry: impl FnMut(*const TenonMessage) -> TenonStatus) -> Outcome {
        unsafe extern "C" fn write(context: *mut Void, text: *const c_char) {
            // SAFETY: the context is the mutex below, and the contract makes the text a C string.
            unsafe { *lock(&*context.cast::<Mutex<String>>()) = wire::string(text) };
        }

        if self.thread.as_ref().is_some_and(OwnThread::is_lost_to_fork) {
            let reason = "its thread did not survive the fork; make a new runtime in this process";
            return Err(tenon_plugin::Error::new(ErrorKind::DeviceLost, reason));
        }
        let (text, mut status) = (Mutex::new(String::new()), tenon_abi::TENON_FAILED);
        let message = TenonMessage { context: std::ptr::from_ref(&text).cast_mut().cast(), write };
        self.dispatch(|| status = entry(&message));
        let Some(kind) = wire::error_kind(status) else { return Ok(()) };
        let text = std::mem::take(&mut *lock(&text));
        let text = if text.is_empty() { format!("{kind:?}, with no reason given") } else { text };
        Err(tenon_plugin::Error::new(kind, text))
    }
}

impl Drop for Caller {
    fn drop(&mut self) {
        match self.thread.take() {
            Some(own) if own.is_lost_to_fork() => std::mem::forget(own),
            // Every call borrows this, so the thread is idle, and is not the present one.
            Some(OwnThread { mailbox, handle, .. }) => {
                *lock(&mailbox.letter) = Letter::Stop;
                mailbox.changed.notify_all();
                drop(handle.join());
            }
            None => {}
        }
    }
}

impl Mailbox {
    fn deliver(&self, entry: &mut dyn FnMut()) {
        let _turn = lock(&self.turn);
        // SAFETY: only the lifetime is erased, and this waits until the closure has been called.
        let entry = unsafe {
            std::mem::transmute::<*mut (dyn FnMut() + '_), *mut (dyn FnMut() + 'static)>(entry)
        };
        *lock(&self.letter) = Letter::Call(entry);
        self.changed.notify_all();
        // The backend learns of an interruption only through this thread, and must then return.
        let is_pending = |letter: &mut Letter| matches!(letter, Letter::Call(_));
        if interrupt::wait_while(&self.letter, &self.changed, is_pending).is_err() {
            drop(wait_while(&self.changed, lock(&self.letter), is_pending));
        }
    }

    fn serve(&self) {
        let is_empty = |letter: &mut Letter| matches!(letter, Letter::None);
        loop {
            let letter = wait_while(&self.changed, lock(&self.letter), is_empty);
            let Letter::Call(entry) = *letter else { return };
            drop(letter);
            // SAFETY: its sender waits in `deliver`.
            contain(|| unsafe { (*entry)() });
            *lock(&self.letter) = Letter::None;
            self.changed.notify_all();
        }
    }
}
