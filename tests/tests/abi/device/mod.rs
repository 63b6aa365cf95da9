//! Every part of the contract, through a device plugin in C that keeps a journal of the calls.

mod compiling;
mod isolated;
mod life;
mod memory;
mod running;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex};

use tenon::graph::Graph;
use tenon::{Network, Runtime, RuntimeBuilder};
use tenon_tests::PluginFolder;

use crate::support::on;

/// A build of the plugin in a folder of its own. Fails when dropped, if the host broke a rule.
struct Device {
    folder: PluginFolder,
    id: &'static str,
    /// How many lines of the journal have been taken.
    taken: usize,
}

/// Compiles each variant once.
fn library(definitions: &[&str]) -> Vec<u8> {
    static BUILT: LazyLock<Mutex<HashMap<String, Vec<u8>>>> = LazyLock::new(Mutex::default);
    let build = || {
        let folder = PluginFolder::default();
        folder.add_c("device", "tests/plugins/device/device.c", definitions);
        std::fs::read(folder.file("device")).unwrap()
    };
    BUILT.lock().unwrap().entry(definitions.join(" ")).or_insert_with(build).clone()
}

impl Device {
    fn new(definitions: &[&str]) -> Self {
        let folder = PluginFolder::default();
        std::fs::write(folder.file("device"), library(definitions)).unwrap();
        Self { folder, id: "Device", taken: 0 }
    }

    fn second() -> Self {
        let mut device = Self::new(&["ID=\"Second\""]);
        device.id = "Second";
        device
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Adds this device to a runtime, with options that are written as `name=value`.
    fn add_to(&self, builder: RuntimeBuilder, options: &[&str]) -> RuntimeBuilder {
        let journal = format!("journal={}", self.path("journal").display());
        let settings = options.iter().copied().chain([&*journal]);
        settings.fold(builder.backend_path(self.folder.path()), |builder, setting| {
            let (name, value) = setting.split_once('=').unwrap();
            builder.option(format!("{}.{name}", self.id), value)
        })
    }

    fn builder(&self, options: &[&str]) -> RuntimeBuilder {
        self.add_to(tenon_tests::builder().threads(2), options)
    }

    fn runtime(&self, options: &[&str]) -> Runtime {
        self.builder(options).build().unwrap()
    }

    fn load(&self, options: &[&str], graph: &Graph) -> Network {
        self.runtime(options).load_with(graph.clone(), &on(&["Device", "CpuRef"])).unwrap()
    }

    fn journal(&self) -> String {
        std::fs::read_to_string(self.path("journal")).unwrap_or_default()
    }

    /// Of the lines since the last call, those that begin with one of these words.
    fn take(&mut self, words: &[&str]) -> Vec<String> {
        let journal = self.journal();
        let new = journal.lines().skip(std::mem::replace(&mut self.taken, journal.lines().count()));
        let is_wanted = |line: &&str| line.split(' ').next().is_some_and(|w| words.contains(&w));
        new.filter(is_wanted).map(String::from).collect()
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        let journal = self.journal();
        let count = |start| journal.lines().filter(|line| line.starts_with(start)).count();
        if !std::thread::panicking() {
            assert_eq!(count("BROKEN"), 0, "{journal}");
            assert_eq!(count("create at"), count("destroy after"), "{journal}");
        }
    }
}
