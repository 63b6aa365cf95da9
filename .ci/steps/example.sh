command=$(readme_command 1)
shown=$(bash -ec "$command")
echo "$shown"
grep -A 1 'Label$' <<<"$shown" | grep -Eq ' 7 +seven$' ||
  fail "the picture's top class is not seven"
grep -Eq '^CpuAcc +.*target/release/libtenon_cpuacc_backend\.so .*Conv2d' <<<"$shown" ||
  fail "the convolutions did not run in the CpuAcc library"
