//! Keeps the library mapped after `dlclose`, when its helper threads may still be ending, and gives
//! it the soname that Android's loader wants.

fn main() {
    let system = std::env::var("CARGO_CFG_TARGET_OS").unwrap_or_default();
    if system == "linux" || system == "android" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    }
    if system == "android" {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-soname,libonnxruntime_ep_tenon.so");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
