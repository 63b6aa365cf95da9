debian ocl-icd-libopencl1 pocl-opencl-icd opencl-c-headers
cargo build --locked --release
folder=$PWD/target/opencl
rm -rf "$folder" && mkdir -p "$folder"/{plugin,no-drivers,no-library}
cp target/release/libtenon_gpucl_backend.so "$folder/plugin"
export POCL_CACHE_DIR=$folder/kernels

# listed TEXT [NAME=VALUE]: `tenon backends` shows the text, with that in its environment.
listed() {
  local shown
  shown=$(env "${@:2}" target/release/tenon backends --backend-path "$folder/plugin")
  grep -q "$1" <<<"$shown" || fail "tenon backends does not say '$1': $shown"
}
touch "$folder"/no-library/libOpenCL.so{,.1}
listed 'unavailable: no OpenCL library' LD_LIBRARY_PATH="$folder/no-library"
listed 'unavailable: no OpenCL driver' OCL_ICD_VENDORS="$folder/no-drivers"
listed 'device 0 .*in use'

# First, since it has PoCL build the kernels, which a check would take for a hang.
cargo test --locked --test opencl
target/release/tenon check "$folder/plugin/libtenon_gpucl_backend.so" --effort 0.03
target/release/tenon check "$folder/plugin/libtenon_gpucl_backend.so" --effort 0 --isolate
