make -C plugins/sample-c CFLAGS='-O2 -Wall -Wextra -Werror -pedantic'
