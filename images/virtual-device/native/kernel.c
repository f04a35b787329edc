/* Preloaded into every process, to stand in for what only a kernel of the device's own could do: a boot id,
 * cpusets, SELinux's ban on hard links and FIFOs, storage faults, and a GPU for the shell's own programs.
 * It is a model, not a boundary. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STATE "/dev/virtual/"
#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

/* A Scenario Runner that the shell starts is handed to the system server once it has loaded. The server runs
 * the same file with the emulation layer, which VK_LAYER_PATH shows, and plays the device's faults on it. */
__attribute__((constructor)) static void give_gpu(int count, char **words) {
    int has_scenario = 0;
    for (int i = 1; i < count; i++) has_scenario |= strcmp(words[i], "--scenario") == 0;
    if (!has_scenario || getenv("VK_LAYER_PATH")) return;
    char program[4096] = "", *handed[count + 2];
    if (readlink("/proc/self/exe", program, sizeof program - 1) < 0) return;
    if (strncmp(program, "/data/local/tmp/", strlen("/data/local/tmp/")) != 0) return;
    handed[0] = "scenario-runner";
    handed[1] = program;
    memcpy(handed + 2, words + 1, count * sizeof *words);
    execv("/system/bin/cmd", handed);
}

static int has_fault(const char *flag) { return getuid() != 0 && access(flag, F_OK) == 0; }

static int fail(int error) {
    errno = error;
    return -1;
}

static const char *redirected(const char *path) {
    if (strncmp(path, "/proc/", 6) != 0) return path;
    if (strcmp(path, "/proc/sys/kernel/random/boot_id") == 0) return STATE "boot_id";
    if (fnmatch("/proc/*/cpuset", path, FNM_PATHNAME) != 0) return path;
    char folder[64];
    snprintf(folder, sizeof folder, "%.*s", (int)(strlen(path) - strlen("cpuset")), path);
    return access(folder, F_OK) == 0 ? STATE "cpuset" : path;
}

static int creation_error(int folder, const char *path) {
    int error = has_fault(STATE "disk-full") ? ENOSPC : has_fault(STATE "push-fails") ? EIO : 0;
    return error && faccessat(folder, path, F_OK, 0) != 0 ? error : 0;
}

static int open_at(int folder, const char *path, int flags, va_list rest) {
    int has_mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    int error = flags & O_CREAT ? creation_error(folder, path) : 0;
    if (error) return fail(error);
    return syscall(SYS_openat, folder, redirected(path), flags, has_mode ? va_arg(rest, mode_t) : 0);
}

#define OPEN(folder, declaration)                          \
    int declaration {                                      \
        va_list rest;                                      \
        va_start(rest, flags);                             \
        int fd = open_at(folder, path, flags, rest);       \
        va_end(rest);                                      \
        return fd;                                         \
    }

OPEN(AT_FDCWD, open(const char *path, int flags, ...))
OPEN(AT_FDCWD, open64(const char *path, int flags, ...))
OPEN(folder, openat(int folder, const char *path, int flags, ...))
OPEN(folder, openat64(int folder, const char *path, int flags, ...))

FILE *fopen64(const char *path, const char *mode) {
    int error = mode[0] == 'r' ? 0 : creation_error(AT_FDCWD, path);
    if (!error) return REAL(fopen64)(redirected(path), mode);
    errno = error;
    return NULL;
}

int statvfs64(const char *path, struct statvfs64 *space) {
    int result = REAL(statvfs64)(path, space);
    if (has_fault(STATE "disk-full")) space->f_bfree = space->f_bavail = 0;
    return result;
}

int statfs64(const char *path, struct statfs64 *space) {
    int result = REAL(statfs64)(path, space);
    if (has_fault(STATE "disk-full")) space->f_bfree = space->f_bavail = 0;
    return result;
}

int link(const char *old, const char *new) { return fail(EACCES); }
int linkat(int old_folder, const char *old, int folder, const char *new, int flags) { return fail(EACCES); }
int mknod(const char *path, mode_t mode, dev_t device) { return fail(EACCES); }
int mknodat(int folder, const char *path, mode_t mode, dev_t device) { return fail(EACCES); }
