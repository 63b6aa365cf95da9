//! The process in which the plugin lives, and what became of it.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::Check;
use crate::protocol::{Introduction, MARK, Outcome, Reply, Request, Stage};
use crate::recipe::Recipe;
use crate::{Error, Fault, Result};

/// How often a silent child is looked at. Its own children may keep its pipes open after it.
const POLL: Duration = Duration::from_millis(100);

/// How long after the budget's end the backend may take to be destroyed.
const GRACE: Duration = Duration::from_millis(500);

/// How much of what a child printed goes into the report of its death.
const LAST_LINES: usize = 3;

enum Line {
    Reply(Reply),
    /// What the plugin, or its C library, has printed.
    Other(String),
}

pub(super) struct Child<'a> {
    check: &'a Check,
    process: std::process::Child,
    lines: Receiver<Line>,
    /// The case that the backend was last asked about.
    pub asked: Option<Recipe>,
    /// What it has left untried, and why.
    pub omissions: Vec<(String, String)>,
    /// When it is ended, whatever it is doing.
    deadline: Option<Instant>,
}

fn forward(pipe: impl Read + Send + 'static, sender: Sender<Line>) {
    std::thread::spawn(move || {
        for bytes in BufReader::new(pipe).split(b'\n').map_while(Result::ok) {
            let text = String::from_utf8_lossy(&bytes);
            let (printed, json) = text.split_once(MARK).unwrap_or((&text, ""));
            let printed = (!printed.trim().is_empty()).then(|| Line::Other(printed.trim().into()));
            let reply = serde_json::from_str(json).ok().map(Line::Reply);
            if printed.into_iter().chain(reply).any(|line| sender.send(line).is_err()) {
                break;
            }
        }
    });
}

impl<'a> Child<'a> {
    pub fn start(check: &'a Check, deadline: Option<Instant>) -> Result<(Self, Introduction)> {
        let no_program = || Error::Process(std::io::ErrorKind::InvalidInput.into());
        let (program, arguments) = check.worker.split_first().ok_or_else(no_program)?;
        let mut command = Command::new(program);
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        if check.replay.is_none() {
            // It would be slow, and bury a panic's message.
            command.env_remove("RUST_BACKTRACE");
        }
        let mut process = command.spawn().map_err(Error::Process)?;
        let (sender, lines) = mpsc::channel();
        process.stdout.take().into_iter().for_each(|pipe| forward(pipe, sender.clone()));
        process.stderr.take().into_iter().for_each(|pipe| forward(pipe, sender.clone()));
        drop(sender);
        let mut child =
            Self { check, process, lines, asked: None, omissions: Vec::new(), deadline };
        let start = Request::Start { plugin: check.plugin.clone(), cases: check.cases.clone() };
        let stage = Stage { doing: "being loaded".into(), is_slow: true, is_fenced: false };
        let reason = match child.exchange(&start, stage) {
            Reply::Started(introduction) => return Ok((child, introduction)),
            Reply::Ended(Outcome::OutOfTime) => return Err(Error::Budget),
            Reply::Unusable(reason) | Reply::Ended(Outcome::Failed(_, reason)) => reason,
            other => format!("the child process answered {other:?}"),
        };
        Err(Error::Plugin(format!("{}: {reason}", check.plugin.display())))
    }

    /// The final reply. If the child dies or hangs instead, that is the outcome.
    pub fn request(&mut self, request: &Request) -> Reply {
        let doing = "being asked what it supports".into();
        self.exchange(request, Stage { doing, ..Stage::default() })
    }

    /// Destroys the backend and lets the process end, which runs the library's finalisers.
    pub fn stop(mut self) -> Outcome {
        self.deadline = self.deadline.map(|deadline| deadline + GRACE);
        if let Reply::Ended(outcome @ (Outcome::Failed(..) | Outcome::OutOfTime)) =
            self.request(&Request::Stop)
        {
            return outcome;
        }
        let stage = Stage { doing: "the process was ending".into(), ..Stage::default() };
        match self.listen(stage) {
            _ if self.process.wait().is_ok_and(|status| status.success()) => Outcome::Passed,
            Reply::Ended(outcome) => outcome,
            _ => Outcome::Passed,
        }
    }

    fn exchange(&mut self, request: &Request, stage: Stage) -> Reply {
        match serde_json::to_string(request) {
            // If the child is dead already, listening will tell.
            Ok(json) => drop(
                self.process.stdin.as_mut().map(|pipe| pipe.write_all((json + "\n").as_bytes())),
            ),
            Err(error) => return Reply::Unusable(error.to_string()),
        }
        self.listen(stage)
    }

    fn listen(&mut self, mut stage: Stage) -> Reply {
        let (mut heard, mut last_words) = (Instant::now(), Vec::new());
        let status = loop {
            match self.lines.recv_timeout(POLL) {
                Ok(Line::Reply(Reply::Asking(recipe))) => {
                    (self.asked, heard) = (Some(recipe), Instant::now())
                }
                Ok(Line::Reply(Reply::Entering(next))) => (stage, heard) = (next, Instant::now()),
                Ok(Line::Reply(Reply::Omitting(what, why))) => self.omissions.push((what, why)),
                Ok(Line::Reply(reply)) => return reply,
                Ok(Line::Other(text)) => {
                    tracing::info!("the plugin says: {text}");
                    last_words.push(text);
                    last_words.drain(..last_words.len().saturating_sub(LAST_LINES));
                }
                Err(silence) => {
                    if let Ok(Some(status)) = self.process.try_wait() {
                        break status;
                    }
                    if silence == RecvTimeoutError::Disconnected {
                        std::thread::sleep(Duration::from_millis(1));
                    }
                }
            }
            let limit = if stage.is_slow { self.check.compile_timeout } else { self.check.timeout };
            if heard.elapsed() > limit {
                drop(self.process.kill());
                let message = format!("it hung for {limit:?} while {}", stage.doing);
                return Reply::Ended(Outcome::Failed(Fault::Hang, message));
            }
            if self.deadline.is_some_and(|deadline| Instant::now() > deadline) {
                drop(self.process.kill());
                let what = format!("the rest of a case, in which it was {}", stage.doing);
                self.omissions.push((what, "the budget is spent".into()));
                return Reply::Ended(Outcome::OutOfTime);
            }
        };
        let is_trespass = stage.is_fenced && is_memory_fault(status);
        let fault = if is_trespass { Fault::OutOfBounds } else { Fault::Crash };
        let printed =
            String::from_iter(last_words.iter().map(|line| format!("\nit printed: {line}")));
        let message = format!("the process ended ({status}) while {}{printed}", stage.doing);
        Reply::Ended(Outcome::Failed(fault, message))
    }
}

#[cfg(unix)]
fn is_memory_fault(status: ExitStatus) -> bool {
    use std::os::unix::process::ExitStatusExt;
    matches!(status.signal(), Some(libc::SIGSEGV | libc::SIGBUS))
}

#[cfg(not(unix))]
fn is_memory_fault(_: ExitStatus) -> bool {
    false
}

impl Drop for Child<'_> {
    fn drop(&mut self) {
        drop(self.process.kill());
        drop(self.process.wait());
    }
}
