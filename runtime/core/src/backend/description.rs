//! What users are told of a backend.

use std::fmt;
use std::path::PathBuf;

use tenon_plugin::Capabilities;

/// Where a backend came from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// It is linked into the program.
    BuiltIn,
    /// It was loaded from this library.
    File(PathBuf),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BuiltIn => f.pad("built-in"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

/// A backend that is ready to be used.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BackendDescription {
    /// What users call it.
    pub id: String,
    /// Its own version.
    pub version: String,
    /// Where it came from.
    pub origin: Origin,
    /// The ABI level at which it and the host work.
    pub level: u32,
    /// Higher is asked first.
    pub priority: i32,
    /// Whether it is left out of the default list.
    pub only_when_named: bool,
    /// Whether all calls into it are made on one thread.
    pub single_threaded: bool,
    /// Whether its struct layouts were compared with the host's, which those of a C plugin cannot be.
    pub layout_checked: bool,
    /// Whether it lives in a child process.
    pub isolated: bool,
    /// Its settings.
    pub options: Vec<OptionDescription>,
    /// What it can do and what it needs.
    pub capabilities: Capabilities,
}

/// A backend's setting.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OptionDescription {
    /// What follows `Backend.` in a setting.
    pub name: String,
    /// What values it takes.
    pub kind: OptionKind,
    /// Its value unless it is set.
    pub default: String,
    /// What it does.
    pub help: String,
    /// The values allowed, or none for any.
    pub choices: Vec<String>,
    /// Its value in this runtime.
    pub value: String,
    /// Whether its value may change what the backend compiles, and so is part of the cache's keys.
    pub affects_compiling: bool,
}

/// What values an option takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OptionKind {
    /// `true` or `false`.
    Bool,
    /// A whole number.
    Integer,
    /// A real number.
    Real,
    /// Text.
    Text,
}

impl fmt::Display for OptionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Bool => "bool",
            Self::Integer => "integer",
            Self::Real => "real",
            Self::Text => "text",
        })
    }
}

/// Whether the backend declares this property as `true`.
pub(crate) fn declares(backend: &Capabilities, property: &str) -> bool {
    backend.properties.iter().any(|(name, value)| name == property && value == "true")
}
