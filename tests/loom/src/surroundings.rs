//! What the files being checked use of their own crates. None of it orders any memory.

pub type Result<T> = std::result::Result<T, Error>;

pub struct Error;

pub enum ErrorKind {
    OutOfMemory,
}

impl Error {
    pub fn new(_: ErrorKind, _: String) -> Self {
        Self
    }
}

pub mod call {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    pub fn contain<T>(body: impl FnOnce() -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(body)).ok()
    }
}

pub mod heartbeat {
    #[derive(Default)]
    pub struct Heartbeat {}

    impl Heartbeat {
        pub fn beat(&self) {}
    }
}

pub mod interrupt {
    pub fn is_interrupted() -> bool {
        false
    }
}

pub mod sync {
    use std::sync::{Mutex, MutexGuard};

    pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

pub mod wire {
    pub fn c_string(text: &str) -> std::ffi::CString {
        std::ffi::CString::new(text).unwrap()
    }
}
