//! `tenon new`

use std::collections::BTreeMap;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, ValueEnum};

use crate::report::text::visible;

/// The headers under `include/`, the C sample under `c/` and the Rust SDK under `sdk/`, as the build
/// script lists them.
const CARRIED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/carried.rs"));

macro_rules! template {
    ($path:literal) => {
        include_str!(concat!("../../templates/", $path))
    };
}

/// What `new` writes for one language and template. Paths and texts may hold `{{placeholders}}`.
struct Project {
    files: &'static [(&'static str, &'static str)],
    /// The carried files that begin with the first text, which the second then replaces.
    carried: &'static [(&'static str, &'static str)],
    /// The commands that build it, and the library that they leave.
    build: &'static [&'static str],
    built: &'static str,
}

// Cargo would not package a folder that holds a `Cargo.toml`, hence the other names.
const RUST: Project = Project {
    files: &[
        (".gitignore", "/target/\n"),
        ("Cargo.toml", template!("rust/Cargo.toml.in")),
        ("README.md", template!("rust/README.md")),
        ("src/clamp.rs", template!("rust/src/clamp.rs")),
        ("src/lib.rs", template!("rust/src/lib.rs")),
        ("sdk/abi/Cargo.toml", template!("rust/abi.toml.in")),
        ("sdk/graph/Cargo.toml", template!("rust/graph.toml.in")),
        ("sdk/plugin/Cargo.toml", template!("rust/plugin.toml.in")),
    ],
    carried: &[("sdk/", "sdk/")],
    build: &["cargo build --release"],
    built: "target/release/{{cargo_file}}",
};

const C: Project = Project {
    files: &[
        (".gitignore", "/{{make_file}}\n"),
        ("Makefile", template!("c/Makefile")),
        ("README.md", template!("c/README.md")),
    ],
    carried: &[("c/", "")],
    build: &["make"],
    built: "{{make_file}}",
};

const CPP: Project = Project {
    files: &[
        (".gitignore", "/build/\n"),
        ("CMakeLists.txt", template!("cpp/CMakeLists.txt")),
        ("README.md", template!("cpp/README.md")),
        ("backend.cpp", template!("cpp/backend.cpp")),
    ],
    carried: &[("include/", "sdk/")],
    build: &["cmake -B build", "cmake --build build --config Release --parallel"],
    built: "build/{{make_file}}",
};

const ACCELERATOR: Project = Project {
    files: &[
        (".gitignore", "/build/\n"),
        ("CMakeLists.txt", template!("cpp/CMakeLists.txt")),
        ("README.md", template!("accelerator/README.md")),
        ("backend.cpp", template!("accelerator/backend.cpp")),
        ("compiler.cpp", template!("accelerator/compiler.cpp")),
        ("compiler.hpp", template!("accelerator/compiler.hpp")),
        ("driver.cpp", template!("accelerator/driver.cpp")),
        ("driver.hpp", template!("accelerator/driver.hpp")),
    ],
    ..CPP
};

/// Added to any project. A file that the project has already gets the text at its end.
const WHEEL: &[(&str, &str)] = &[
    (".gitignore", "/dist/\n__pycache__/\n"),
    ("README.md", template!("wheel/README.md")),
    ("pyproject.toml", template!("wheel/pyproject.toml.in")),
    ("python/wheel_hook.py", template!("wheel/wheel_hook.py")),
    ("python/{{package}}/__init__.py", "\"\"\"Holds the library of the backend {{id}}.\"\"\"\n"),
];

#[derive(Args)]
pub struct NewArguments {
    /// The folder to write, which must be new or empty
    folder: PathBuf,
    /// The backend's language [default: rust, and cpp for an accelerator]
    #[arg(long, value_enum)]
    lang: Option<Language>,
    /// What kind of backend to start from
    #[arg(long, value_enum, default_value = "cpu")]
    template: Template,
    /// Also write what builds a Python wheel of the backend
    #[arg(long)]
    wheel: bool,
    /// What users call the backend [default: the folder's name, such as MyNpu for my-npu]
    #[arg(long)]
    id: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Language {
    Rust,
    C,
    #[value(alias = "c++")]
    Cpp,
}

#[derive(Clone, Copy, ValueEnum)]
enum Template {
    /// A few float32 kernels on host memory
    Cpu,
    /// A simulated int8 device with its own memory, a compiler and a queue, in C++
    Accelerator,
}

pub fn execute(arguments: &NewArguments) -> Result<String> {
    let NewArguments { folder, lang, template, wheel, id } = arguments;
    let project = match (template, lang) {
        (Template::Cpu, Some(Language::Rust) | None) => &RUST,
        (Template::Cpu, Some(Language::C)) => &C,
        (Template::Cpu, Some(Language::Cpp)) => &CPP,
        (Template::Accelerator, Some(Language::Cpp) | None) => &ACCELERATOR,
        (Template::Accelerator, _) => bail!("the accelerator's template is C++; leave --lang out"),
    };
    let names = Names::new(id.clone().map_or_else(|| id_from(folder), Ok)?)?;
    let files = project.files(&names, if *wheel { WHEEL } else { &[] });
    write(folder, &files).with_context(|| format!("cannot write {}", folder.display()))?;
    let (id, folder) = (&names.id, visible(&folder.to_string_lossy()));
    let (build, built) = (project.build.join("\n  "), names.fill(project.built));
    Ok(format!(
        "Wrote the backend {id} to {folder}. In that folder, build and test it:\n\n  {build}\n  \
         tenon check {built}\n"
    ))
}

impl Project {
    /// The text of each file, by its path.
    fn files(&self, names: &Names, additions: &[(&str, &str)]) -> BTreeMap<String, String> {
        let paths = self.files.iter().map(|&(path, _)| path);
        let sources = Vec::from_iter(paths.filter(|path| path.ends_with(".cpp"))).join(" ");
        let mut files = BTreeMap::<_, String>::new();
        for (path, text) in self.files.iter().chain(additions) {
            let text = text
                .replace("{{sources}}", &sources)
                .replace("{{build_commands}}", &format!("{:?}", self.build))
                .replace("{{built}}", self.built);
            *files.entry(names.fill(path)).or_default() += &names.fill(&text);
        }
        for (from, to) in self.carried {
            for (path, text) in CARRIED {
                if let Some(rest) = path.strip_prefix(from) {
                    // The C sample is a backend of its own, whose id stands for the placeholder.
                    files.insert(format!("{to}{rest}"), text.replace("SampleC", &names.id));
                }
            }
        }
        files
    }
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
        let package = format!("tenon_{}", library.strip_suffix("_backend").unwrap_or(library));
        template
            .replace("{{package}}", &package)
            .replace("{{distribution}}", &package.replace('_', "-"))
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

fn write(folder: &Path, files: &BTreeMap<String, String>) -> Result<()> {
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
