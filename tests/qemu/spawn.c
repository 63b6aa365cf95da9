// Lets a program under qemu start another program for Arm, which the kernel cannot do unless
// root has set up binfmt_misc. qemu preloads this library, as its variable QEMU_SET_ENV says, and
// the library puts qemu in front of such a program's command line.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __aarch64__
#define MACHINE EM_AARCH64
#define QEMU "qemu-aarch64"
#else
#define MACHINE EM_ARM
#define QEMU "qemu-arm"
#endif

#define NEXT(function) ((typeof(function) *)dlsym(RTLD_NEXT, #function))

// Compilers and other programs of the host's could not load this library.
__attribute__((constructor)) static void keep_from_children(void) { unsetenv("LD_PRELOAD"); }

static bool is_for_arm(const char *program) {
  Elf32_Ehdr header;  // A 64-bit header has `e_machine` in the same place.
  int file = open(program, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  bool has_header = read(file, &header, sizeof header) == sizeof header;
  close(file);
  return has_header && !memcmp(header.e_ident, ELFMAG, SELFMAG) && header.e_machine == MACHINE;
}

static size_t count(char *const words[]) { return *words ? 1 + count(words + 1) : 0; }

// Fills `line`, which has room for the words and two more.
static char **under_qemu(char **line, const char *program, char *const words[]) {
  line[0] = QEMU;
  line[1] = (char *)program;
  memcpy(line + 2, words + 1, count(words) * sizeof *words);
  return line;
}

// Rust's `Command` ends in one of these two.

int posix_spawnp(pid_t *child, const char *program, const posix_spawn_file_actions_t *actions,
                 const posix_spawnattr_t *attributes, char *const words[], char *const variables[]) {
  // qemu gives the child a copy of the memory through which the C library would report this.
  if (strchr(program, '/') && access(program, X_OK)) return errno;
  char *line[count(words) + 2];
  if (is_for_arm(program)) words = under_qemu(line, program, words), program = *words;
  return NEXT(posix_spawnp)(child, program, actions, attributes, words, variables);
}

int execvp(const char *program, char *const words[]) {
  char *line[count(words) + 2];
  if (is_for_arm(program)) words = under_qemu(line, program, words), program = *words;
  return NEXT(execvp)(program, words);
}
