//! Shows on the terminal that slow work goes on.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::report::text::visible;

const STEPS: u64 = 1000;

/// A progress callback. It draws nothing unless standard error is a terminal.
pub fn reporter() -> impl Fn(&str, f32) + Send + Sync + 'static {
    let shown = Mutex::new(None);
    move |backend, fraction| {
        let mut shown = shown.lock().unwrap_or_else(PoisonError::into_inner);
        if fraction >= 1.0 {
            *shown = None;
            return;
        }
        let bar = shown.get_or_insert_with(new_bar);
        bar.set_message(visible(backend));
        bar.set_position((fraction * STEPS as f32) as u64);
    }
}

/// A spinner that clears itself when it is dropped.
pub fn spinner(message: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
    let spinner = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
    spinner.enable_steady_tick(Duration::from_millis(500));
    spinner.with_message(message).with_finish(ProgressFinish::AndClear)
}

/// A bar that clears itself when it is dropped.
fn new_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} is compiling {wide_bar} {percent}% {elapsed}");
    let style = style.expect("the template is valid");
    ProgressBar::new(STEPS).with_style(style).with_finish(ProgressFinish::AndClear)
}
