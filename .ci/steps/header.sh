header_file=plugin-api/abi/include/tenon_plugin.h
strict=(-Wall -Wextra -Werror -pedantic -fsyntax-only)
cc -std=c99 "${strict[@]}" -x c "$header_file"
c++ -std=c++11 "${strict[@]}" -x c++ "$header_file"
