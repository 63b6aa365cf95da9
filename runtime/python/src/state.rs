//! A model's recurrent state or key-value cache, at which threads take turns.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use tenon::Session;

/// How often a thread that waits for its turn looks for Ctrl-C.
const TICK: Duration = Duration::from_millis(50);

pub struct State {
    /// Empty while a thread has the session.
    idle: Mutex<Option<Session>>,
    returned: Condvar,
    /// How many threads are in `with_session`. Waking nobody would still cost a system call.
    users: AtomicUsize,
}

/// Gives the session back, even after a panic.
struct Turn<'a>(&'a State, Option<Session>);

impl State {
    pub fn new(session: Session) -> Self {
        Self { idle: Mutex::new(Some(session)), returned: Condvar::new(), users: 0.into() }
    }

    /// Whether nobody has the session, and its key-value cache is empty. It never waits.
    pub fn is_idle_and_empty(&self) -> bool {
        let is_empty = |session: &Session| session.cache_length() == 0;
        self.idle.try_lock().is_ok_and(|idle| idle.as_ref().is_some_and(is_empty))
    }

    pub fn with_session<T>(
        &self,
        work: impl FnOnce(&mut Session) -> tenon::Result<T>,
    ) -> tenon::Result<T> {
        let mut turn = Turn(self, None);
        self.users.fetch_add(1, Ordering::SeqCst);
        loop {
            let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
            if idle.is_none() {
                let waited = self.returned.wait_timeout_while(idle, TICK, |idle| idle.is_none());
                idle = waited.unwrap_or_else(PoisonError::into_inner).0;
            }
            turn.1 = idle.take();
            drop(idle);
            if let Some(session) = &mut turn.1 {
                return work(session);
            }
            tenon::check_interrupted()?;
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(session) = self.1.take() {
            *self.0.idle.lock().unwrap_or_else(PoisonError::into_inner) = Some(session);
        }
        if self.0.users.fetch_sub(1, Ordering::SeqCst) > 1 {
            self.0.returned.notify_one();
        }
    }
}
