# Android, macOS and 32-bit Arm Linux. Nothing is linked or run.
source .ci/ahead/targets.sh

# With no linker for Android, this reads what the build scripts would tell it. A plugin is opened by
# its path, and needs no soname.
libraries=$(jq -r 'select(.target.kind | index("cdylib")) | select(.target.name | endswith("_backend") | not) |
  "\(.package_id) lib\(.target.name).so"' target/targets.json | sort -u | grep .)
while read -r package library; do
  folder=$(jq -r --arg package "$package" 'select(.package_id == $package).out_dir | values' \
    target/targets.json | grep aarch64-linux-android) || fail "$library has no build script"
  grep -qE -- "-soname,$library(,|$)" "${folder%/*}/output" || fail "$library has no soname for Android"
  echo "$library has its soname"
done <<<"$libraries"
