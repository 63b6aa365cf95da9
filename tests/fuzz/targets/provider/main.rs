//! Makes and runs sessions of the stock ONNX Runtime, with the execution provider.
//!
//! An input is a line of [`WORDS`], and then an ONNX file or the sketch of one.

#![no_main]
#![allow(dead_code, reason = "the tests use more of their modules")]

#[path = "../../../tests/damage/mod.rs"]
mod damage;
#[path = "../../shared/importer.rs"]
mod importer;
mod models;
mod ort;
#[path = "../../seeds.rs"]
mod seeds;
#[path = "../../../tests/onnx/sketched.rs"]
mod sketched;
mod taster;
#[path = "../../../tests/onnx/write.rs"]
mod write;

use std::cell::RefCell;
use std::fs;
use std::path::Path;

use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use ort::{Feed, Options, Ort, Result};
use taster::Taster;

/// The first line's words, whose values may be damaged. Settings that name files or start threads
/// are not among them, so that no input can choose those.
const WORDS: &[&str] = &[
    // ONNX Runtime's basic optimizations.
    "optimize=1",
    // A model of `EPContext` nodes is written and run too. 1 embeds their content.
    "export=0",
    "export=1",
    // The seed of the damage to what was written.
    "damage=7",
    // Open sizes, the inputs' values, and outputs in the place of inputs.
    "size=3",
    "value=0",
    "share=1",
    "share=2",
    // The provider's own options.
    "backends=Device",
    "backends=Device,CpuRef",
    "compile-in-runs=0",
    "copy=1",
    "disable-pass=all",
    "forbid=kind:Unary=CpuRef,y1=CpuRef",
    "ignore-fingerprints=1",
    "min-subgraph=2",
    "mmap=1",
    "pin=kind:Binary=Device",
    "plan-cache-bytes=4096",
    "plan-cache-size=1",
    "recovery=restart:1",
    "seed=1",
    "strict=1",
    "Device.all_or_nothing=1",
    "Device.budget=64",
    "Device.fuses=1",
];
const OWN_WORDS: [&str; 6] = ["optimize", "export", "damage", "size", "value", "share"];

thread_local! {
    static ORT: &'static Ort = Box::leak(Box::new(Ort::open()));
    static TASTER: RefCell<Taster> = RefCell::default();
}

struct Case<'a> {
    words: Vec<(&'a str, &'a str)>,
    file: Vec<u8>,
}

impl<'a> Case<'a> {
    fn new(input: &'a [u8]) -> Self {
        let (line, model) = input.split_at(body(input));
        let is_known = |name| WORDS.iter().any(|word| word.split('=').next() == Some(name));
        let words = str::from_utf8(line).unwrap_or_default().split_whitespace();
        let words = words.filter_map(|word| word.split_once('=')).filter(|it| is_known(it.0));
        Self { words: words.collect(), file: importer::file(model) }
    }

    fn number(&self, name: &str) -> Option<i64> {
        self.words.iter().rfind(|word| word.0 == name)?.1.parse().ok()
    }

    fn provider_options(&self) -> Vec<(String, String)> {
        let fixed = variable("TENON_FUZZ_SETTINGS");
        let device = variable("TENON_FUZZ_LIBRARIES") + "/device_backend.so";
        let fixed = fixed.split_whitespace().filter_map(|word| word.split_once('='));
        let given = self.words.iter().copied().filter(|word| !OWN_WORDS.contains(&word.0));
        let all = [("backends", "CpuRef"), ("backend-file", &*device)]
            .into_iter()
            .chain(fixed)
            .chain(given);
        all.map(|(name, value)| (name.into(), value.into())).collect()
    }

    fn run(&self, model: &Path, options: &Options) -> Result {
        let session = ORT.with(|ort| *ort).session(model, options)?;
        let shared: &[_] = match self.number("share") {
            Some(1) => &[[0, 0]],
            Some(2) => &[[1, 1], [2, 2]],
            _ => &[],
        };
        let (size, value) = (self.number("size").unwrap_or(2), self.number("value").unwrap_or(1));
        session.run(Feed { size, value, shared })?;
        session.run(Feed { size: size.saturating_add(1), value, shared })
    }

    fn attempt(&self, mut options: Options) -> Result {
        let folder = tempfile::tempdir().unwrap();
        let [source, exported] = ["m.onnx", "m_ctx.onnx"].map(|name| folder.path().join(name));
        fs::write(&source, &self.file).unwrap();
        options.optimizes = self.number("optimize") == Some(1);
        let Some(mode) = self.number("export").filter(|_| options.provider.is_some()) else {
            return self.run(&source, &options);
        };
        let mut exporting = options.clone();
        exporting.entries.push(("ep.context_enable".into(), "1".into()));
        exporting.entries.push(("ep.context_embed_mode".into(), mode.to_string()));
        self.run(&source, &exporting)?;
        fs::remove_file(source).unwrap();
        if let Some(seed) = self.number("damage") {
            let mut random = Rng::with_seed(seed as u64);
            let files = fs::read_dir(folder.path()).unwrap().map(|it| it.unwrap().path());
            let mut files = Vec::from_iter(files);
            files.sort();
            let chosen = random.choice(files).ok_or("nothing was written")?;
            let mut bytes = fs::read(&chosen).unwrap();
            damage::mutate::file(&mut bytes, &mut random);
            fs::write(chosen, bytes).unwrap();
            // ONNX Runtime has not been tried on what the damage has made of the graph.
            let line = format!("optimize={}\n", u8::from(options.optimizes));
            let input = [line.into(), fs::read(&exported).unwrap_or_default()].concat();
            TASTER.with_borrow_mut(|taster| taster.taste(&input)).ok_or("ONNX Runtime crashes")?;
            forbid_fallback(&mut options);
        }
        self.run(&exported, &options)
    }
}

/// One that `run` has set.
fn variable(name: &str) -> String {
    std::env::var(name).expect(name)
}

/// Where the model begins.
fn body(input: &[u8]) -> usize {
    input.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1)
}

fn forbid_fallback(options: &mut Options) {
    options.entries.push(("session.disable_cpu_ep_fallback".into(), "1".into()));
}

fn attempt(input: &[u8]) -> Result {
    let runs_alone = TASTER.with_borrow_mut(|it| it.taste(input)).ok_or("ONNX Runtime crashes")?;
    let case = Case::new(input);
    let mut options = Options { provider: Some(case.provider_options()), ..Options::default() };
    // ONNX Runtime's kernels take part only where they have all been tried.
    if !runs_alone {
        forbid_fallback(&mut options);
    }
    case.attempt(options)
}

fn start() {
    taster::serve(|input| Case::new(input).attempt(Options::default()).is_ok());
    let seeds = models::seeds();
    let failures = Vec::from_iter(
        seeds
            .iter()
            .filter_map(|seed| Some(format!("{}: {}", seed.escape_ascii(), attempt(seed).err()?))),
    );
    // The sketches have operators that ONNX Runtime lacks.
    assert!(failures.len() < seeds.len() / 4, "too few seeds run: {failures:#?}");
    seeds::keep(seeds);
}

fuzz_target!(init: start(), |input: &[u8]| drop(attempt(input)));

fuzz_mutator!(|buffer: &mut [u8], size: usize, most: usize, seed: u32| {
    let (mut random, start) = (Rng::with_seed(seed.into()), body(&buffer[..size]));
    if random.u8(..4) > 0 && start < size.min(most) {
        return start
            + importer::mutate(&mut buffer[start..], size - start, most - start, random.u32(..));
    }
    let line = String::from_utf8_lossy(&buffer[..start]);
    let mut words = Vec::from_iter(line.split_whitespace().map(String::from));
    match (random.u8(..4), random.usize(..words.len().max(1))) {
        (0, at) if at < words.len() => drop(words.remove(at)),
        (1, at) if at < words.len() => words[at] = damage::mutate::sketch(&words[at], &mut random),
        (2, _) if line.contains("export") => words.push(format!("damage={}", random.u16(..))),
        _ => words.push(WORDS[random.usize(..WORDS.len())].into()),
    }
    let changed = [words.join(" ").as_bytes(), b"\n", &buffer[start..size]].concat();
    let length = changed.len().min(most);
    buffer[..length].copy_from_slice(&changed[..length]);
    length
});
