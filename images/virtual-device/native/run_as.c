/* Android's run-as for the one app there is. It is set-uid to that app, never to root. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SHELL_UID 2000
#define PACKAGE "com.arm.ai_ml_sdk_scenario_runner"
#define HOME "/data/user/0/" PACKAGE
#define DIE(...) (fprintf(stderr, "run-as: " __VA_ARGS__), fputc('\n', stderr), exit(1))

/* SELinux lets an app write to the shell's files but not append, and swaps such a stream for /dev/null. */
static void drop_if_appending(int fd) {
    struct stat file;
    if (fstat(fd, &file) == 0 && S_ISREG(file.st_mode) && file.st_uid == SHELL_UID &&
        (fcntl(fd, F_GETFL) & O_APPEND))
        dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), fd);
}

int main(int count, char **words) {
    if (count < 2) DIE("usage: run-as <package-name> [--user <uid>] <command> [<args>]\n");
    if (getuid() != SHELL_UID && getuid() != 0) DIE("only 'shell' or 'root' users can run this program");
    if (strcmp(words[1], PACKAGE) != 0 || access("/data/system/installed", F_OK) != 0)
        DIE("unknown package: %s", words[1]);
    if (access("/data/system/debuggable", F_OK) != 0) DIE("package not debuggable: %s", words[1]);

    uid_t uid = geteuid();
    gid_t gid = getegid();
    if (setresgid(gid, gid, gid) != 0 || setresuid(uid, uid, uid) != 0) DIE("setuid: %s", strerror(errno));
    if (chdir(HOME) != 0) DIE("couldn't stat %s: %s", HOME, strerror(errno));
    setenv("HOME", HOME, 1);
    setenv("PATH", "/system/bin", 1);
    setenv("SHELL", "/system/bin/sh", 1);
    setenv("USER", "u0_a123", 1);
    setenv("TMPDIR", "/data/local/tmp", 1); /* Android passes it on; glibc drops it in set-uid programs */
    unsetenv("IFS");
    drop_if_appending(1);
    drop_if_appending(2);

    char **command = words + (count > 3 && strcmp(words[2], "--user") == 0 ? 4 : 2);
    char *shell[] = {"sh", NULL};
    if (!*command) command = shell;
    execvp(*command, command);
    DIE("exec failed for %s: %s", *command, strerror(errno));
}
