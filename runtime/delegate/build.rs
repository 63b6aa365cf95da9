//! Keeps the library mapped after `dlclose`, when its helper threads may still be ending, and gives
//! it the soname that Android's loader wants.

fn main() {
    let system = std::env::var("CARGO_CFG_TARGET_OS").unwrap_or_default();
    if system == "linux" || system == "android" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
    if system == "android" {
        // Not as a cdylib's argument, which Cargo would pass on to the Python module too.
        println!("cargo::rustc-link-arg=-Wl,-soname,libtenon_delegate.so");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
