/* A qemu plugin that records the blocks that a program runs between two calls of getppid.
 *
 * It writes three files in the working directory:
 *   blocks  a line for each block: its address, then its instructions, in hexadecimal
 *   trace   the blocks in the order that they ran, as 32-bit line numbers
 *   maps    the process's memory map, which is written last
 */

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* No package of qemu has the plugin header, so this declares the little that is used. */
typedef struct translation translation;
typedef struct instruction instruction;
typedef void syscall_callback(uint64_t plugin, unsigned thread, int64_t number, uint64_t, uint64_t,
                              uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t plugin, syscall_callback *);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*)(uint64_t, translation *));
void qemu_plugin_register_vcpu_tb_exec_cb(translation *, void (*)(unsigned, void *), int flags,
                                          void *data);
uint64_t qemu_plugin_tb_vaddr(const translation *);
size_t qemu_plugin_tb_n_insns(const translation *);
instruction *qemu_plugin_tb_get_insn(const translation *, size_t index);
size_t qemu_plugin_insn_data(const instruction *, void *bytes, size_t size);

int qemu_plugin_version = 4;

enum { GETPPID = 173 };

typedef struct {
    uint64_t address;
    /* The latest recording that lists the block, and its line there. */
    uint32_t recording, line;
    size_t length;
    uint32_t words[];
} block;

static FILE *blocks, *trace;
static uint32_t recording, lines;
static unsigned recorded_thread;

static void fail(const char *why) {
    fprintf(stderr, "tracer: %s\n", why);
    _Exit(1);
}

static FILE *open_file(const char *name, const char *mode) {
    FILE *file = fopen(name, mode);
    if (!file) fail("cannot open a file");
    return file;
}

static void close_file(FILE *file) {
    if (ferror(file) || fclose(file)) fail("cannot write a file");
}

static void on_run(unsigned thread, void *data) {
    if (!trace) return;
    if (thread != recorded_thread) fail("a second thread ran during the inference");
    block *ran = data;
    if (ran->recording != recording) {
        ran->recording = recording;
        ran->line = lines++;
        fprintf(blocks, "%" PRIx64, ran->address);
        for (size_t i = 0; i < ran->length; i++) fprintf(blocks, " %" PRIx32, ran->words[i]);
        fputc('\n', blocks);
    }
    fwrite_unlocked(&ran->line, sizeof ran->line, 1, trace);
}

static void on_translation(uint64_t plugin, translation *code) {
    size_t length = qemu_plugin_tb_n_insns(code);
    block *made = calloc(1, sizeof *made + length * sizeof *made->words);
    if (!made) fail("out of memory");
    made->address = qemu_plugin_tb_vaddr(code);
    made->length = length;
    for (size_t i = 0; i < length; i++)
        qemu_plugin_insn_data(qemu_plugin_tb_get_insn(code, i), &made->words[i], sizeof(uint32_t));
    qemu_plugin_register_vcpu_tb_exec_cb(code, on_run, 0, made);
}

static void start(unsigned thread) {
    recording++;
    lines = 0;
    recorded_thread = thread;
    blocks = open_file("blocks", "w");
    trace = open_file("trace", "wb");
}

static void stop(void) {
    close_file(blocks);
    close_file(trace);
    trace = NULL;
    /* The guest's libraries are mapped in qemu's own address space, at the guest's addresses. */
    FILE *from = open_file("/proc/self/maps", "r"), *to = open_file("maps", "w");
    for (int byte; (byte = fgetc(from)) != EOF;) fputc(byte, to);
    close_file(from);
    close_file(to);
}

static void on_syscall(uint64_t plugin, unsigned thread, int64_t number, uint64_t a, uint64_t b,
                       uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g, uint64_t h) {
    if (number != GETPPID) return;
    if (trace)
        stop();
    else
        start(thread);
}

int qemu_plugin_install(uint64_t plugin, const void *about, int count, char **arguments) {
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(plugin, on_syscall);
    return 0;
}
