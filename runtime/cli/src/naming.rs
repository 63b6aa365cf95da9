//! Matches `[NAME=]VALUE` arguments to a model's inputs or outputs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tenon::Port;

use crate::files::{Content, Contents};
use crate::report::text::counted;

/// A model's inputs, or its outputs.
#[derive(Clone, Copy)]
pub struct Ports<'a> {
    role: &'static str,
    all: &'a [Port],
    /// How many of them messages list. The others are optional inputs, which can be hundreds.
    listed: usize,
}

impl<'a> Ports<'a> {
    pub fn inputs(all: &'a [Port]) -> Self {
        Self { role: "input", all, listed: all.len() }
    }

    /// Inputs, of which those from `required` on are optional.
    pub fn with_optional(all: &'a [Port], required: usize) -> Self {
        Self { listed: required, ..Self::inputs(all) }
    }

    pub fn outputs(all: &'a [Port]) -> Self {
        Self { role: "output", all, listed: all.len() }
    }

    /// The index of the one called `name`.
    pub fn find(self, name: &str) -> Result<usize> {
        let Self { role, all, listed } = self;
        let found = all.iter().position(|port| port.name == name);
        found.with_context(|| {
            format!("the model has no {role} `{name}`; it has {}", list(&all[..listed]))
        })
    }
}

/// A value, and the index of the port that it is for if the user said.
pub struct Named<T> {
    pub port: Option<usize>,
    pub value: T,
}

/// Splits `[NAME=]FILE`. Names and paths may both hold `=`, so the model's names decide.
pub fn split(ports: Ports, word: &Path) -> Result<Named<PathBuf>> {
    let text = word.to_str().unwrap_or_default();
    for (at, _) in text.rmatch_indices('=') {
        if let Ok(port) = ports.find(&text[..at]) {
            return Ok(Named { port: Some(port), value: text[at + 1..].into() });
        }
    }
    // A file that is yet to be written may lie in a folder with `=` in its name.
    let is_in_folder = word.parent().is_some_and(Path::is_dir)
        && !word.file_name().is_some_and(|name| name.as_encoded_bytes().contains(&b'='));
    if let Some((name, _)) = text.split_once('=').filter(|_| !word.exists() && !is_in_folder) {
        ports.find(name).with_context(|| format!("there is no file {text}"))?;
    }
    Ok(Named { port: None, value: word.into() })
}

/// Assigns a file's content to `port`. An archive's arrays go to the ports that their keys name.
/// NumPy's default keys, such as `arr_0`, and the key of a lone array name no port.
pub fn bind(contents: Contents, port: Option<usize>, ports: Ports) -> Result<Vec<Named<Content>>> {
    let mut arrays = match contents {
        Contents::One(value) => return Ok(vec![Named { port, value }]),
        Contents::Archive(arrays) => arrays,
    };
    let is_lone = arrays.len() == 1;
    if let Some(Port { name, .. }) = port.map(|port| &ports.all[port]) {
        arrays.retain(|(key, _)| is_lone || key == name);
        ensure!(!arrays.is_empty(), "it holds several arrays, and none is called `{name}`");
    }
    let bind = |(index, (key, value)): (usize, (String, Content))| {
        let port = match ports.find(&key) {
            _ if port.is_some() => port,
            Ok(port) => Some(port),
            Err(_) if is_lone || key == format!("arr_{index}") => None,
            Err(unknown) => return Err(unknown),
        };
        Ok(Named { port, value })
    };
    arrays.into_iter().enumerate().map(bind).collect()
}

/// Names ports with their types, for a message.
pub fn list<'a>(ports: impl IntoIterator<Item = &'a Port>) -> String {
    let ports = ports.into_iter().map(|port| format!("`{}` ({port})", port.name));
    ports.collect::<Vec<_>>().join(", ")
}

/// At most one value for each port. Unnamed values take the free ports, in order.
pub struct Slots<'a, T> {
    ports: Ports<'a>,
    flag: &'static str,
    slots: Vec<Option<T>>,
    unnamed: Vec<T>,
}

impl<'a, T> Slots<'a, T> {
    pub fn new(ports: Ports<'a>, flag: &'static str) -> Self {
        Self { ports, flag, slots: ports.all.iter().map(|_| None).collect(), unnamed: Vec::new() }
    }

    pub fn add(&mut self, Named { port, value }: Named<T>) -> Result<()> {
        match port {
            Some(port) => ensure!(
                self.slots[port].replace(value).is_none(),
                "{} is given twice for {} `{}`",
                self.flag,
                self.ports.role,
                self.ports.all[port].name
            ),
            None => self.unnamed.push(value),
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Option<T>>> {
        let count = self.slots.iter().flatten().count() + self.unnamed.len();
        let Ports { role, all, .. } = self.ports;
        ensure!(
            count <= all.len(),
            "{} gives {count} tensors, but the model has {}: {}",
            self.flag,
            counted(all.len(), role),
            list(all)
        );
        for (slot, value) in self.slots.iter_mut().filter(|slot| slot.is_none()).zip(self.unnamed) {
            *slot = Some(value);
        }
        Ok(self.slots)
    }
}
