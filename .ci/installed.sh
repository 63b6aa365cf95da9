# For the steps that try Tenon as users get it. They work in $away, outside the checkout.
checkout=$PWD
away=$(realpath "$(mktemp -d)")
trap 'rm -rf "$away"' EXIT
export XDG_DATA_HOME=$away
cp tests/examples/{digits.tflite,seven.png,labels.txt} "$away"

# unpack_archive ARGUMENT...: makes the archive, and moves its tree to an awkward $prefix.
unpack_archive() {
  local archive
  archive=$(./make-archive "$@")
  tar -xzf "$archive" -C "$away"
  prefix="$away/déjà vu/tenon"
  mkdir "${prefix%/*}"
  mv "$away/$(basename "$archive" .tar.gz)" "$prefix"
}

# has_line TEXT PATTERN
has_line() {
  grep -Eq -- "$2" <<<"$1" || fail "no line matches $2 in:"$'\n'"$1"
}

# reads_seven ORIGIN COMMAND...: a `tenon run` gets the picture right, on the CpuAcc from ORIGIN.
reads_seven() {
  local shown
  shown=$(cd "$away" && "${@:2}" digits.tflite --input seven.png --labels labels.txt --top 1 --placement)
  has_line "$shown" ' 7 +seven$'
  has_line "$shown" "^CpuAcc +$1 .*Conv2d"
}

# needs_stated_glibc MACHINE: the page's figure is for Debian 12, so only there is it checked.
needs_stated_glibc() {
  [[ $(getconf GNU_LIBC_VERSION) == "glibc 2.36" ]] || return 0
  local needed
  needed=$(find "$prefix"/{bin,lib} -type f \( -name tenon -o -name '*.so*' \) -exec readelf -V {} + |
    grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)
  has_line "$(grep glibc "$checkout/docs/installing.md")" "$1.* glibc ${needed#GLIBC_} "
}
