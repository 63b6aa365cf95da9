//! Runs the command in a folder of its own, and reads and writes NumPy's files.

use std::fs::{self, File};
use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use npyz::{Deserialize, NpyFile};
use serde_json::Value;
use tenon_tests::PluginFolder;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

/// Holds copies of `digits.tflite`, `seven.png` and `labels.txt`.
pub struct Folder(PluginFolder);

impl Folder {
    pub fn new() -> Self {
        let folder = Self(PluginFolder::default());
        let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/examples");
        for name in ["digits.tflite", "seven.png", "labels.txt"] {
            fs::copy(examples.join(name), folder.path(name)).unwrap();
        }
        folder
    }

    /// Also holds `QuirkyA` and `QuirkyB`, from `tests/plugins/quirky`.
    pub fn with_quirky_plugins() -> Self {
        let folder = Self::new();
        folder.0.add_example("quirky_a", "tenon-quirky").add_example("quirky_b", "tenon-quirky");
        folder
    }

    /// Also holds `Unruly`, from `tests/plugins/unruly.c`, which takes every layer.
    #[cfg(target_os = "linux")]
    pub fn with_unruly_plugin() -> Self {
        let folder = Self::new();
        folder.0.add_c("unruly", "tests/plugins/unruly.c", &["GREEDY"]);
        folder
    }

    pub fn plugins(&self) -> &PluginFolder {
        &self.0
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The names in a subfolder, sorted.
    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).unwrap();
        let mut names =
            Vec::from_iter(entries.map(|it| it.unwrap().file_name().into_string().unwrap()));
        names.sort();
        names
    }

    /// Runs `tenon` with the words of `line`, in which `+` stands for a space within a word.
    pub fn tenon(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// What [`tenon`](Self::tenon) runs, for a test that redirects its streams.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tenon"));
        command.args(line.split_whitespace().map(|word| word.replace('+', " ")));
        command.env_remove("TENON_BACKEND_PATH").env("XDG_DATA_HOME", self.0.path());
        command.current_dir(self.0.path());
        command
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn succeed(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.tenon(line);
        assert!(status.success(), "tenon {line}: {}", String::from_utf8_lossy(&stderr));
        String::from_utf8(stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.succeed(line)).unwrap()
    }

    /// Demands this status, no results, and a message that holds every one of `parts`.
    #[track_caller]
    pub fn fail(&self, line: &str, status: i32, parts: &[&str]) {
        let output = self.tenon(line);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "tenon {line}: {message}");
        assert!(output.stdout.is_empty(), "tenon {line} printed results");
        assert!(parts.iter().all(|part| message.contains(part)), "tenon {line}: {message}");
    }

    /// Demands status 1 with results, and every one of `parts` in them or in the message.
    #[track_caller]
    pub fn find_fault(&self, line: &str, parts: &[&str]) -> String {
        let Output { status, stdout, stderr } = self.tenon(line);
        let shown = String::from_utf8_lossy(&[&stdout[..], &stderr].concat()).into_owned();
        assert!(status.code() == Some(1) && !stdout.is_empty(), "tenon {line}: {shown}");
        assert!(parts.iter().all(|part| shown.contains(part)), "tenon {line}: {shown}");
        shown
    }

    /// The members of the archive that `tenon run` writes, with their names.
    #[track_caller]
    pub fn run(&self, line: &str) -> Vec<(String, Vec<u8>)> {
        self.succeed(&format!("run {line} --output out.npz"));
        let mut archive = ZipArchive::new(File::open(self.path("out.npz")).unwrap()).unwrap();
        let count = archive.len();
        let member = |index| {
            let (mut member, mut content) = (archive.by_index(index).unwrap(), Vec::new());
            member.read_to_end(&mut content).unwrap();
            (member.name().to_owned(), content)
        };
        (0..count).map(member).collect()
    }

    /// The shape and values of a run's first output.
    #[track_caller]
    pub fn output<T: Deserialize>(&self, line: &str) -> (Vec<u64>, Vec<T>) {
        parse(&self.run(line)[0].1)
    }
}

/// The shape and values of a .npy file, which must be of type `T`.
pub fn parse<T: Deserialize>(content: &[u8]) -> (Vec<u64>, Vec<T>) {
    let file = NpyFile::new(content).unwrap();
    (file.shape().to_vec(), file.into_vec().unwrap())
}

/// A .npy file in row-major order. `descr` and `shape` are written as NumPy writes them.
pub fn npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    npy_in_order(descr, shape, "False", data)
}

pub fn npy_in_order(descr: &str, shape: &str, is_fortran: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {is_fortran}, 'shape': {shape}, }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes(), data].concat()
}

pub fn floats(shape: &str, values: &[f32]) -> Vec<u8> {
    npy("<f4", shape, bytemuck::cast_slice(values))
}

/// A compressed .npz file.
pub fn npz(arrays: &[(&str, &[u8])]) -> Vec<u8> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Deflated);
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (key, array) in arrays {
        archive.start_file(format!("{key}.npy"), options).unwrap();
        archive.write_all(array).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

#[track_caller]
pub fn assert_close(found: &[f32], expected: &[f32], tolerance: f32) {
    let close = |(found, expected): (&f32, &f32)| (found - expected).abs() <= tolerance;
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(close),
        "{found:?} is not {expected:?}"
    );
}
