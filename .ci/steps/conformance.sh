check() { target/release/tenon check "$@"; }
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# CpuAcc: the whole suite at its best level, and other cases at the lower ones and in isolation.
cpu_acc=target/release/libtenon_cpuacc_backend.so
check $cpu_acc --junit "$folder/junit.xml"
python3 -c 'import sys, xml.dom.minidom as xml; xml.parse(sys.argv[1])' "$folder/junit.xml"
check $cpu_acc --option CpuAcc.isa=portable --seed 1 --effort 0.1 | tail -n 30
check $cpu_acc --option CpuAcc.isa=avx2 --isolate --seed 2 --only Conv2d,Gather,chains --effort 0.2

# Plugins in C: the sample, with the manual's own case of its custom operator, and a device.
awk '/^```/ { inside = $0 == "```json"; next } inside' docs/checking.md >"$folder/cases.json"
make -C plugins/sample-c
check plugins/sample-c/*_backend.so --cases "$folder/cases.json"
cc -std=c11 -O1 -shared -fPIC -Iplugin-api/abi/include tests/plugins/device/device.c \
  -o "$folder/device_backend.so"
check "$folder/device_backend.so" --option Device.queues=true --option Device.journal=/dev/null \
  --only Binary,Clamp,chains

# Each deliberate fault is caught, and CpuRef without one passes in every group.
cargo test --test command -- --ignored check::
check target/debug/libtenon_faulty.so --effort 0 | tail -n 30
