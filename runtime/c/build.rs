//! Names the library for the dynamic linker.

fn main() {
    // The interface only ever grows, so the number never changes. Helper threads outlive the last
    // call by a moment, so `dlclose` must not unmap the code under them.
    let flags = match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("linux") => Some("-Wl,-soname,libtenon.so.1,-z,nodelete"),
        // An app's package holds only libraries whose names end in `.so`.
        Ok("android") => Some("-Wl,-soname,libtenon.so,-z,nodelete"),
        Ok("macos") => Some("-Wl,-install_name,@rpath/libtenon.1.dylib"),
        _ => None,
    };
    flags.inspect(|flags| println!("cargo::rustc-cdylib-link-arg={flags}"));
    println!("cargo::rerun-if-changed=build.rs");
}
