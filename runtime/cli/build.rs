//! Lists the files that `tenon new` copies, so that they travel inside the binary.
//!
//! `carried/` holds links to them. `cargo package` follows links, so the packaged crate has them too.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let mut entries = Vec::new();
    // Relative, or Cargo would compile the crate again for each copy of the checkout.
    let carried = Path::new("carried");
    for part in ["c", "include", "sdk"] {
        list(&carried.join(part), part, &mut entries)?;
    }
    entries.sort();
    fs::write(out.join("carried.rs"), format!("&[\n{}]\n", entries.concat()))
}

fn list(path: &Path, name: &str, entries: &mut Vec<String>) -> io::Result<()> {
    let path = follow(path);
    println!("cargo::rerun-if-changed={}", path.display());
    if !path.is_dir() {
        entries.push(format!("({name:?}, include_str!({:?})),\n", std::path::absolute(path)?));
        return Ok(());
    }
    for entry in fs::read_dir(&path)? {
        let file_name = entry?.file_name().to_string_lossy().into_owned();
        // Editors and file browsers leave their own files about.
        if !file_name.starts_with(['.', '#']) && !file_name.ends_with('~') {
            list(&path.join(&file_name), &format!("{name}/{file_name}"), entries)?;
        }
    }
    Ok(())
}

/// Git on Windows checks a link out as a file that holds its target.
fn follow(path: &Path) -> PathBuf {
    match fs::read_to_string(path) {
        Ok(target) if target.starts_with("../") => path.with_file_name("").join(target),
        _ => path.into(),
    }
}
