# The folder that holds tenon_plugin.h and tenon_layers.h.
TENON_INCLUDE ?= ../../plugin-api/abi/include
CFLAGS ?= -O2 -Wall -Wextra -pedantic

# Tenon opens only libraries whose names end in _backend.
libsample_backend.so: sample.c $(wildcard $(TENON_INCLUDE)/*.h)
	$(CC) -std=c99 -shared -fPIC -fvisibility=hidden -I$(TENON_INCLUDE) $(CFLAGS) $(LDFLAGS) $< -o $@

.PHONY: clean
clean:
	rm -f libsample_backend.so
