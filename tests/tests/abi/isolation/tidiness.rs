//! Nothing is left behind, whatever becomes of the host, its threads and its forks.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, Stdio};

use tenon::{Network, Recovery, Runtime};

use super::{Unruly, await_that, is_running};
use crate::support::{arithmetic, assert_right, on, placement};

const FOLDER: &str = "TENON_TEST_PLUGINS";

fn load(runtime: &Runtime) -> Network {
    runtime.load_with(arithmetic(), &on(&["Unruly", "CpuRef"])).unwrap()
}

/// Runs one of the tests here again, as the only one in a process, where it acts as a host.
fn start_host(test: &str, plugin: &Unruly) -> Child {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &format!("isolation::tidiness::{test}")]);
    command.env(FOLDER, plugin.0.path()).stdout(Stdio::piped()).spawn().unwrap()
}

fn host_runtime() -> Option<impl Fn() -> Runtime> {
    let folder = std::env::var_os(FOLDER)?;
    Some(move || {
        tenon_tests::isolated(tenon_tests::builder().backend_path(&folder)).build().unwrap()
    })
}

#[track_caller]
fn assert_passes(host: Child) {
    let output = String::from_utf8(host.wait_with_output().unwrap().stdout).unwrap();
    assert!(output.contains("ok. 1 passed"), "{output}");
}

#[test]
fn no_descriptor_mapping_or_child_outlasts_a_runtime() {
    let Some(runtime) = host_runtime() else {
        for order in ["", "initialiser abort", "run segv", "finaliser segv"] {
            let plugin = Unruly::ordered(order);
            assert_passes(start_host("no_descriptor_mapping_or_child_outlasts_a_runtime", &plugin));
        }
        return;
    };
    let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
    let before = descriptors();
    // As in a host that is written in C.
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    assert_right(&load(&runtime()), &arithmetic());
    assert_eq!(descriptors(), before);
    assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:tenon"));
    // SAFETY: the status may be null.
    assert_eq!(unsafe { libc::waitpid(-1, std::ptr::null_mut(), libc::WNOHANG) }, -1);
}

#[test]
fn releasing_memory_ends_the_threads_that_a_busy_moment_started_in_a_helper() {
    let runtime = tenon_tests::isolated(tenon_tests::builder_with_cpu_acc()).build().unwrap();
    let load = || runtime.load_with(arithmetic(), &on(&["CpuAcc", "CpuRef"])).unwrap();
    let (network, helper) = (load(), runtime.process_id("CpuAcc").unwrap());
    let serving = || {
        let threads = std::fs::read_dir(format!("/proc/{helper}/task")).unwrap().flatten();
        let names = threads.flat_map(|thread| std::fs::read(thread.path().join("comm")));
        names.filter(|name| name == b"tenon-server\n").count()
    };
    // Each call that overlaps another gets a thread, whether or not it carries tensors.
    await_that(|| {
        std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| drop(load())))));
        serving() > 2
    });
    assert_right(&network, &arithmetic());
    network.release_memory();
    await_that(|| serving() == 0);
    assert_right(&network, &arithmetic());
}

#[test]
fn a_helper_dies_with_a_host_that_is_killed() {
    if let Some(runtime) = host_runtime() {
        return assert_right(&load(&runtime()), &arithmetic());
    }
    for (order, processes) in [("initialiser hang", 1), ("run brood", 2), ("finaliser hang", 1)] {
        let plugin = Unruly::ordered(order);
        let mut host = start_host("a_helper_dies_with_a_host_that_is_killed", &plugin);
        await_that(|| plugin.pids().len() == processes);
        host.kill().and_then(|()| host.wait()).unwrap();
        await_that(|| !plugin.pids().into_iter().any(is_running));
    }
}

#[test]
fn a_helper_dies_with_its_host_although_a_fork_holds_its_lines() {
    if let Some(runtime) = host_runtime() {
        let network = load(&runtime());
        // SAFETY: the fork only waits, for as long as the test's folder is there.
        unsafe {
            let folder = std::ffi::CString::new(std::env::var(FOLDER).unwrap()).unwrap();
            if libc::fork() == 0 {
                while libc::access(folder.as_ptr(), libc::F_OK) == 0 {
                    libc::usleep(20_000);
                }
                libc::_exit(0);
            }
        }
        return assert_right(&network, &arithmetic());
    }
    let plugin = Unruly::ordered("run hang");
    let mut host =
        start_host("a_helper_dies_with_its_host_although_a_fork_holds_its_lines", &plugin);
    await_that(|| plugin.pids().len() == 1);
    host.kill().and_then(|()| host.wait()).unwrap();
    await_that(|| !is_running(plugin.pids()[0]));
}

#[test]
fn a_helper_outlives_the_thread_that_started_it() {
    let plugin = Unruly::new();
    let builder = plugin.builder().recovery(Recovery::Fail);
    let runtime = std::thread::spawn(|| builder.build().unwrap()).join().unwrap();
    // Long enough for the helper to have looked at its parent.
    std::thread::sleep(std::time::Duration::from_millis(1200));
    assert_right(&load(&runtime), &arithmetic());
}

#[test]
fn a_fork_gets_a_helper_of_its_own_and_leaves_its_parents_alone() {
    let Some(folder) = std::env::var_os(FOLDER) else {
        let test = "a_fork_gets_a_helper_of_its_own_and_leaves_its_parents_alone";
        return assert_passes(start_host(test, &Unruly::new()));
    };
    let builder = tenon_tests::builder().backend_path(folder).recovery(Recovery::Fail);
    let runtime = tenon_tests::isolated(builder).build().unwrap();
    let (network, parents) = (load(&runtime), runtime.process_id("Unruly"));
    assert_right(&network, &arithmetic());
    // SAFETY: no other thread is at work, and the fork leaves without returning to the harness.
    unsafe {
        let fork = libc::fork();
        if fork == 0 {
            let holds = catch_unwind(AssertUnwindSafe(move || {
                assert_right(&network, &arithmetic());
                assert_eq!(placement(&network), ["Unruly"; 3]);
                assert!(runtime.process_id("Unruly").is_some_and(|own| Some(own) != parents));
            }));
            libc::_exit(holds.is_err().into());
        }
        (0..20).for_each(|_| assert_right(&network, &arithmetic()));
        let mut status = -1;
        assert_eq!((libc::waitpid(fork, &mut status, 0), status), (fork, 0));
    }
    assert_right(&network, &arithmetic());
    assert_eq!(runtime.process_id("Unruly"), parents);
}

#[test]
fn a_host_that_ignores_its_children_survives_too() {
    let Some(runtime) = host_runtime() else {
        let plugin = Unruly::ordered("run segv");
        return assert_passes(start_host("a_host_that_ignores_its_children_survives_too", &plugin));
    };
    // SAFETY: no handler is installed.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
    assert_right(&load(&runtime()), &arithmetic());
}
