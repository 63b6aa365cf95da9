# Each NEON level under qemu, on a core that has it and no more. This tests results, not speed.
source .ci/ahead/aarch64.sh
built=$CARGO_TARGET_DIR/$target/debug
# Listing backends starts a helper, and the kernel cannot start an aarch64 program by itself.
emulated=$CARGO_TARGET_DIR/emulated-tenon
printf '#!/bin/sh\nexec qemu-aarch64 "%s" "$@"\n' "$built/tenon" >"$emulated"
chmod +x "$emulated"
tenon() { "$emulated" "$@" --backend-path "$built"; }
model=(tests/examples/digits.tflite --input tests/examples/seven.png --backends CpuAcc)

# expect TEXT PATTERN
expect() { grep -Eq "$2" <<<"$1" || fail "as $QEMU_CPU, no line matches '$2' in: $1"; }

# The last is qemu's own, with every extension.
for core in cortex-a53:neon cortex-a76:neon-dot max:neon-i8mm; do
  export QEMU_CPU=${core%:*}
  level=${core#*:}
  shown=$(qemu-aarch64 "$tests" --show-output) || fail "$shown"
  expect "$shown" "^$level: tested$"
  case $QEMU_CPU in
    cortex-a76) expect "$shown" '^neon-dot: f16 tested$' ;;
    max) expect "$shown" '^neon-i8mm: i8mm tested$' && expect "$shown" '^neon-i8mm: bf16 tested$' ;;
  esac

  expect "$(tenon backends --json --helper "$emulated")" "\"isa\": \"$level\""
  shown=$(tenon run "${model[@]}" --labels tests/examples/labels.txt --top 1 --placement)
  expect "$shown" ' 7 +seven$'
  expect "$shown" '^CpuAcc +.*/libtenon_cpuacc_backend\.so .*Conv2d'
  tenon diff "${model[@]}" >/dev/null || fail "as $QEMU_CPU, CpuAcc's results are not CpuRef's"
  echo "$QEMU_CPU: $level passed"
done
