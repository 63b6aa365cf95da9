CFLAGS ?= -O2 -Wall -Wextra -pedantic

# Tenon opens only libraries whose names end in _backend.
{{make_file}}: backend.c tenon_layers.h tenon_plugin.h
	$(CC) -std=c99 -shared -fPIC -fvisibility=hidden $(CFLAGS) $(LDFLAGS) $< -o $@ -lm

.PHONY: clean
clean:
	rm -f {{make_file}}
