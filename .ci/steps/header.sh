# Each header stands alone, and a program may include them all beside libtenon's.
strict=(-Wall -Wextra -Werror -pedantic -fsyntax-only)
for header_file in plugin-api/abi/include/*.h; do
  cc -std=c99 "${strict[@]}" -x c "$header_file"
  c++ -std=c++11 "${strict[@]}" -x c++ "$header_file"
done
for standard in 17 20; do
  c++ -std=c++$standard "${strict[@]}" -Wshadow -Wconversion -x c++ plugin-api/abi/include/tenon_plugin.hpp
done
printf '#include "%s"\n' runtime/c/include/* plugin-api/abi/include/* | c++ -std=c++17 "${strict[@]}" -I. -x c++ -
