//! The recurrent state of a model, at which threads take turns.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use tenon::Session;

/// How often a thread that waits for its turn looks for Ctrl-C.
const TICK: Duration = Duration::from_millis(50);

pub struct State {
    /// Empty while a thread has the session.
    idle: Mutex<Option<Session>>,
    returned: Condvar,
}

/// Gives the session back, even after a panic.
struct Turn<'a>(&'a State, Option<Session>);

impl State {
    pub fn new(session: Session) -> Self {
        Self { idle: Mutex::new(Some(session)), returned: Condvar::new() }
    }

    pub fn with_session<T>(
        &self,
        work: impl FnOnce(&mut Session) -> tenon::Result<T>,
    ) -> tenon::Result<T> {
        loop {
            let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
            let waited = self.returned.wait_timeout_while(idle, TICK, |idle| idle.is_none());
            let taken = waited.unwrap_or_else(PoisonError::into_inner).0.take();
            if let Some(session) = taken {
                return work(Turn(self, None).1.insert(session));
            }
            tenon::check_interrupted()?;
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.0.idle.lock().unwrap_or_else(PoisonError::into_inner) = self.1.take();
        self.0.returned.notify_one();
    }
}
