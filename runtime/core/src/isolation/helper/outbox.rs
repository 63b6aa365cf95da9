//! Everything that the helper sends: replies, progress and its log.
//!
//! The host reads a connection only during a call. If a call is under way, a log line is sent at
//! once, so it arrives even if the plugin crashes next. Otherwise the line waits for the next call.

use std::collections::VecDeque;
use std::fmt::Debug;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;

use tenon_abi as abi;
use tracing::field::Field;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::isolation::frame::Frame;
use crate::isolation::protocol::Reply;
use crate::isolation::watchdog::Activity;
use crate::sync::lock;

/// How many log lines may wait. Beyond that, the oldest are dropped.
const BACKLOG: usize = 1000;

#[derive(Default)]
pub(super) struct Outbox(Mutex<State>);

#[derive(Default)]
struct State {
    /// The connections on which the host is waiting, with their threads.
    busy: Vec<(ThreadId, Arc<File>)>,
    backlog: VecDeque<Reply>,
    frame: Frame,
}

impl Outbox {
    /// Creates an outbox and makes it the process's log subscriber, to capture the plugin's log.
    pub fn install() -> Arc<Self> {
        let outbox = Arc::<Self>::default();
        // A program that set up its own log before `helper_main` keeps it.
        drop(tracing::subscriber::set_global_default(outbox.clone()));
        outbox
    }

    pub fn begin(&self, pipe: &Arc<File>) {
        let mut state = lock(&self.0);
        state.busy.push((std::thread::current().id(), pipe.clone()));
        while let Some(waiting) = state.backlog.pop_front() {
            drop(state.send(pipe, &waiting));
        }
    }

    pub fn progress(&self, pipe: &File, fraction: f32) {
        drop(lock(&self.0).send(pipe, &Reply::Progress(fraction)));
    }

    /// Nothing is sent if the call has ended since the host asked.
    pub fn report(&self, pipe: &Arc<File>, activity: Activity) {
        let mut state = lock(&self.0);
        if state.busy.iter().any(|(_, other)| Arc::ptr_eq(other, pipe)) {
            drop(state.send(pipe, &Reply::Activity(activity)));
        }
    }

    pub fn end(&self, pipe: &Arc<File>, reply: &Reply) -> io::Result<()> {
        let mut state = lock(&self.0);
        state.busy.retain(|(_, other)| !Arc::ptr_eq(other, pipe));
        state.send(pipe, reply)
    }

    fn log(&self, level: u32, text: String) {
        let (mut state, thread) = (lock(&self.0), std::thread::current().id());
        let own = state.busy.iter().find(|(other, _)| *other == thread);
        match own.or(state.busy.first()).cloned() {
            Some((_, pipe)) => drop(state.send(&pipe, &Reply::Log { level, text })),
            None => {
                if state.backlog.len() == BACKLOG {
                    state.backlog.pop_front();
                }
                state.backlog.push_back(Reply::Log { level, text });
            }
        }
    }
}

impl State {
    fn send(&mut self, pipe: &File, reply: &Reply) -> io::Result<()> {
        self.frame.encode(reply)?;
        self.frame.send(pipe)
    }
}

impl Subscriber for Outbox {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event() && *metadata.level() <= Level::DEBUG
    }

    fn event(&self, event: &Event<'_>) {
        let level = match *event.metadata().level() {
            Level::ERROR => abi::TENON_LOG_ERROR,
            Level::WARN => abi::TENON_LOG_WARNING,
            Level::INFO => abi::TENON_LOG_INFO,
            _ => abi::TENON_LOG_DEBUG,
        };
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                self.log(level, format!("{value:?}"));
            }
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}
