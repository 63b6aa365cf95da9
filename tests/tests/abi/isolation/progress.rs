//! A run that makes progress is not hung, however far it outlasts the timeout.

use std::time::Duration;

use tenon::Recovery;

use super::Unruly;
use crate::support::{arithmetic, expected, on, run};

fn outlasts_its_timeout(order: &str, threads: usize) {
    let plugin = Unruly::ordered(order);
    // The timeout must be shorter than its two seconds, so a busy machine gets more tries.
    let attempt = |_| {
        let builder = plugin.builder().threads(threads).recovery(Recovery::Fail);
        let runtime = builder.isolation_timeout(Duration::from_millis(900)).build().ok()?;
        run(&runtime.load_with(arithmetic(), &on(&["Unruly"])).ok()?, &arithmetic()).ok()
    };
    assert_eq!((0..5).find_map(attempt), Some(expected(&arithmetic())));
}

#[test]
fn polling_for_a_cancellation_is_progress() {
    outlasts_its_timeout("run poll", 1);
}

#[test]
fn ending_a_task_is_progress() {
    outlasts_its_timeout("run toil", 1);
    outlasts_its_timeout("run toil", 2);
}
