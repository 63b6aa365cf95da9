//! Standard output and standard error.

use std::io::{self, Write};
use std::path::Path;

/// Prints results. A pipe that is closed early, as by `head`, is not an error.
pub fn print(results: &str) -> io::Result<()> {
    let mut stdout = io::stdout();
    match stdout.write_all(results.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Like `eprint!`, which would panic if standard error is closed or full.
pub fn note(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

/// The stream that is redirected to the regular file `path`, which may be named `/dev/stdout`.
/// Replacing that file would lose what it holds, and all that is printed later.
pub fn redirected_to(path: &Path) -> Option<Box<dyn Write>> {
    let is = |stream| cfg!(unix) && tenon::is_same_file(path, Path::new(stream));
    if is("/dev/stdout") {
        Some(Box::new(io::stdout()))
    } else if is("/dev/stderr") {
        Some(Box::new(io::stderr()))
    } else {
        None
    }
}
