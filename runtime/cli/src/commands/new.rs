//! `tenon new`

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use crate::report::text::visible;

/// The SDK under `sdk/`, and the header and the sample under `c/`, as the build script lists them.
const CARRIED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/carried.rs"));

// Cargo would not package a folder that holds a `Cargo.toml`, hence the other names.
const RUST: &[(&str, &str)] = &[
    (".gitignore", "/target/\n"),
    ("Cargo.toml", include_str!("../../templates/rust/Cargo.toml.in")),
    ("README.md", include_str!("../../templates/rust/README.md")),
    ("src/clamp.rs", include_str!("../../templates/rust/src/clamp.rs")),
    ("src/lib.rs", include_str!("../../templates/rust/src/lib.rs")),
    ("sdk/abi/Cargo.toml", include_str!("../../templates/rust/abi.toml.in")),
    ("sdk/graph/Cargo.toml", include_str!("../../templates/rust/graph.toml.in")),
    ("sdk/plugin/Cargo.toml", include_str!("../../templates/rust/plugin.toml.in")),
];

const C: &[(&str, &str)] = &[
    (".gitignore", "/{{make_file}}\n"),
    ("Makefile", include_str!("../../templates/c/Makefile")),
    ("README.md", include_str!("../../templates/c/README.md")),
];

#[derive(Args)]
pub struct NewArguments {
    /// The folder to write, which must be new or empty
    folder: PathBuf,
    /// The backend's language
    #[arg(long, value_enum, default_value = "rust")]
    lang: Language,
    /// What users call the backend [default: the folder's name, such as MyNpu for my-npu]
    #[arg(long)]
    id: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    Rust,
    C,
}

pub fn execute(arguments: &NewArguments) -> Result<String> {
    let NewArguments { folder, lang, id } = arguments;
    let names = Names::new(id.clone().map_or_else(|| id_from(folder), Ok)?)?;
    let fill = |&(path, text): &(&'static str, &str)| (path, names.fill(text));
    let (files, next): (Vec<_>, _) = match lang {
        Language::Rust => {
            let sdk = CARRIED.iter().filter(|(path, _)| path.starts_with("sdk/"));
            let files = RUST.iter().map(fill).chain(sdk.map(|&(path, text)| (path, text.into())));
            (files.collect(), "cargo build --release\n  tenon check target/release/{{cargo_file}}")
        }
        Language::C => {
            let rename = |&(path, text): &(&'static str, &str)| {
                Some((path.strip_prefix("c/")?, text.replace("SampleC", &names.id)))
            };
            let files = C.iter().map(fill).chain(CARRIED.iter().filter_map(rename));
            (files.collect(), "make\n  tenon check {{make_file}}")
        }
    };
    write(folder, &files).with_context(|| format!("cannot write {}", folder.display()))?;
    let (id, folder, next) = (&names.id, visible(&folder.to_string_lossy()), names.fill(next));
    Ok(format!(
        "Wrote the backend {id} to {folder}. In that folder, build and test it:\n\n  {next}\n"
    ))
}

struct Names {
    id: String,
    /// The library's name, without the platform's prefix and suffix.
    library: String,
}

impl Names {
    fn new(id: String) -> Result<Self> {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
        ensure!(
            id.starts_with(|c: char| c.is_ascii_alphabetic()) && id.chars().all(is_allowed),
            "`{id}` cannot be a backend's id; give --id an ASCII letter followed by letters, \
             digits, _ or -"
        );
        ensure!(
            !["CpuRef", "CpuAcc"].contains(&id.as_str()),
            "{id} is one of Tenon's own backends; choose another name with --id"
        );
        let stem = id.to_lowercase().replace('-', "_");
        let stem = stem.strip_suffix("backend").filter(|stem| !stem.is_empty()).unwrap_or(&stem);
        Ok(Self { library: format!("{}_backend", stem.trim_end_matches('_')), id })
    }

    fn fill(&self, template: &str) -> String {
        let Self { id, library } = self;
        template
            .replace("{{id}}", id)
            .replace("{{library}}", library)
            .replace("{{cargo_file}}", &format!("{DLL_PREFIX}{library}{DLL_SUFFIX}"))
            .replace("{{make_file}}", &format!("lib{library}{DLL_SUFFIX}"))
            .replace("{{version}}", env!("CARGO_PKG_VERSION"))
            .replace("{{rust_version}}", env!("CARGO_PKG_RUST_VERSION"))
    }
}

/// The ASCII words of the folder's name, each with a capital.
fn id_from(folder: &Path) -> Result<String> {
    let path = std::path::absolute(folder)?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let id: String = words.map(|word| word[..1].to_uppercase() + &word[1..]).collect();
    // A folder may be called anything, and an id must begin with a letter.
    Ok(if id.starts_with(char::is_alphabetic) { id } else { format!("My{id}") })
}

fn write(folder: &Path, files: &[(&str, String)]) -> Result<()> {
    fs::create_dir_all(folder)?;
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        ensure!(name == ".git", "it already holds {}; name a new or empty folder", name.display());
    }
    for (path, text) in files {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        fs::write(path, text)?;
    }
    Ok(())
}
