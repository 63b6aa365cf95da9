//! The standard library, with loom's atomics, locks and threads, and a clock that needs no time.

pub use std::*;

pub mod sync {
    pub use std::sync::*;

    pub use loom::sync::{Condvar, Mutex, MutexGuard};

    pub mod atomic {
        use std::ops::Deref;

        pub use loom::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

        macro_rules! with_sequential_loads {
            ($($name:ident($type:ty)),*) => {$(
                #[derive(Default)]
                pub struct $name(loom::sync::atomic::$name);

                impl $name {
                    pub fn new(value: $type) -> Self {
                        Self(loom::sync::atomic::$name::new(value))
                    }

                    /// Loom takes `SeqCst` for `Acquire`, and would give stale values that no
                    /// machine may. An update that changes nothing always reads the newest.
                    #[track_caller]
                    pub fn load(&self, ordering: Ordering) -> $type {
                        match ordering {
                            Ordering::SeqCst => self.0.fetch_add(0, Ordering::Acquire),
                            weaker => self.0.load(weaker),
                        }
                    }
                }

                impl Deref for $name {
                    type Target = loom::sync::atomic::$name;

                    fn deref(&self) -> &Self::Target {
                        &self.0
                    }
                }
            )*};
        }

        with_sequential_loads!(AtomicU64(u64), AtomicUsize(usize));
    }
}

pub mod thread {
    use std::cell::{Cell, RefCell};
    pub use std::thread::panicking;

    pub use loom::thread::{AccessError, Builder, JoinHandle, spawn, yield_now};

    /// Loom's, with the shorthands that it lacks.
    pub struct LocalKey<T: 'static>(pub &'static loom::thread::LocalKey<T>);

    impl<T> LocalKey<T> {
        pub fn try_with<R>(&self, visit: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
            self.0.try_with(visit)
        }
    }

    impl<T: Copy> LocalKey<Cell<T>> {
        pub fn get(&self) -> T {
            self.0.with(Cell::get)
        }

        pub fn replace(&self, value: T) -> T {
            self.0.with(|cell| cell.replace(value))
        }

        pub fn set(&self, value: T) {
            self.replace(value);
        }
    }

    impl<T> LocalKey<RefCell<T>> {
        pub fn replace(&self, value: T) -> T {
            self.0.with(|cell| cell.replace(value))
        }

        pub fn set(&self, value: T) {
            self.replace(value);
        }
    }
}

pub mod time {
    use std::cell::Cell;
    pub use std::time::Duration;

    /// No time has passed at the first look, and any amount at the second.
    pub struct Instant(Cell<Duration>);

    impl Instant {
        pub fn now() -> Self {
            Self(Cell::default())
        }

        pub fn elapsed(&self) -> Duration {
            self.0.replace(Duration::MAX)
        }
    }
}
