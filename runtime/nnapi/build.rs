//! Names the library, and keeps it mapped after `dlclose`, since its runtime's threads go on.

fn main() {
    let system = std::env::var("CARGO_CFG_TARGET_OS").unwrap_or_default();
    if matches!(&*system, "linux" | "android") {
        println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete,-soname,libneuralnetworks.so");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
