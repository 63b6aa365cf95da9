# The command, the C library and the plugins for Windows, unoptimised.
debian procps wine wine64 gcc-mingw-w64-x86-64-win32
use_std_from_source
cargo build --locked --target x86_64-pc-windows-gnu \
  --package=tenon-{cli,c,cpuacc-backend,gpucl-backend,tests} \
  --config=profile.dev.package.tenon-cpu-{acc,ref}.opt-level=0
