//! Keeps ONNX Runtime's own crashes out of the findings.
//!
//! A second process tries each input first, without the provider. An input that ends it is dropped.

use std::io::{self, Read, Write};
use std::process::{Child, Command, Stdio};

const VARIABLE: &str = "TENON_FUZZ_TASTER";
/// The seconds after which it is taken to hang.
const PATIENCE: u32 = 5;

#[derive(Default)]
pub struct Taster(Option<Child>);

impl Taster {
    /// What `serve`'s function says of the input, or `None` if it does not survive it.
    pub fn taste(&mut self, input: &[u8]) -> Option<bool> {
        let child = self.0.get_or_insert_with(|| {
            Command::new(std::env::current_exe().unwrap())
                .env(VARIABLE, "1")
                .env("ASAN_OPTIONS", "max_allocation_size_mb=16:symbolize=0:detect_leaks=0")
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .unwrap()
        });
        let (to, from, mut answer) = (child.stdin.as_mut()?, child.stdout.as_mut()?, [0]);
        let question = [&input.len().to_ne_bytes(), input].concat();
        if to.write_all(&question).and_then(|()| from.read_exact(&mut answer)).is_err() {
            self.0.take()?.wait().unwrap();
            return None;
        }
        Some(answer[0] == 1)
    }
}

/// In the second process, this answers until the first has ended, and does not return.
pub fn serve(attempt: impl Fn(&[u8]) -> bool) {
    if std::env::var_os(VARIABLE).is_none() {
        return;
    }
    let answer = || {
        let mut length = [0; size_of::<usize>()];
        io::stdin().read_exact(&mut length)?;
        let mut input = vec![0; usize::from_ne_bytes(length)];
        io::stdin().read_exact(&mut input)?;
        // SAFETY: it touches no memory.
        let alarm = |seconds| unsafe { libc::alarm(seconds) };
        alarm(PATIENCE);
        let has_run = attempt(&input);
        alarm(0);
        io::stdout().write_all(&[has_run.into()]).and_then(|()| io::stdout().flush())
    };
    while answer().is_ok() {}
    std::process::exit(0);
}
