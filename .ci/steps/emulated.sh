# The tests skip the AVX-512 kernels on a processor without them, so there Bochs stands in.
[[ $(uname -m) == x86_64 ]] && ! grep -qw avx512_vnni /proc/cpuinfo || return 0
folder=$PWD/target/emulated
debian bochs bochs-term bochsbios vgabios busybox-static cpio isolinux syslinux-common xorriso
installing apt-get update -q
# Only unpacked: installing a kernel would change how this machine boots.
kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '/Depends: linux-image/ { print $2 }')
rm -rf "$folder" && mkdir -p "$folder"
(cd "$folder" && apt-get download -q "$kernel" && dpkg-deb -x ./*.deb .)
tests=$(kernel_tests)
KERNEL=$folder/boot/vmlinuz-${kernel#linux-image-} \
  tests/emulated/run -t 1200 "$tests" --nocapture kernels:: says_which_isas_run 2>&1 |
  tee "$folder/output"
for isa in avx512-bw avx512; do
  grep -qx "$isa: tested" "$folder/output" || fail "the emulated processor had no $isa"
done
