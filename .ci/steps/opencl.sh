debian ocl-icd-libopencl1 pocl-opencl-icd opencl-c-headers oclgrind
cargo build --locked --release
folder=$PWD/target/opencl
rm -rf "$folder" && mkdir -p "$folder"/{plugin,no-drivers,no-library,oclgrind}
cp target/release/libtenon_gpucl_backend.so "$folder/plugin"
# PoCL would otherwise compile each kernel again for each size of work-group and of range.
export POCL_CACHE_DIR=$folder/kernels POCL_WORK_GROUP_SPECIALIZATION=0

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

# Oclgrind simulates a device. It reports races, accesses out of bounds and misuse of the API on
# standard error, and lets the program go on.
dpkg -L oclgrind | grep rt-icd >"$folder/oclgrind/oclgrind.icd"
export OCL_ICD_VENDORS=$folder/oclgrind OCLGRIND_{DATA_RACES,UNIFORM_WRITES,CHECK_API}=1
listed 'Oclgrind.*in use'
TENON_OPENCL_SEEDS=4 cargo test --locked --quiet --test opencl -- layers:: fusion:: bad_data \
  2>"$folder/reports" || fail "the tests fail under Oclgrind: $(<"$folder/reports")"
[[ ! -s $folder/reports ]] || fail "Oclgrind reports: $(head -100 "$folder/reports")"
