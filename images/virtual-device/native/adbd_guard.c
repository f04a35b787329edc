/* Linked into the image's adbd, which has no authentication and would otherwise also listen on vsock.
 * It also plays the `cut-transfer` fault, since only adbd holds the connection. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Its size is the number of transfers still to cut. */
#define CUTS "/dev/virtual/cut-transfer"
#define BULK_BYTES 32768

/* libstdc++'s std::string, in its heap form. */
struct string {
    char *text;
    size_t length, capacity, unused;
};

/* android::base::GetProperty. With service.adb.listen_addrs set, adbd opens that address alone. */
struct string get_property(const struct string *key, const struct string *fallback) __asm__(
    "_ZN7android4base11GetPropertyERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEES8_");

struct string get_property(const struct string *key, const struct string *fallback) {
    const char *value = fallback->text;
    char line[128] = "", path[256];
    if (strcmp(key->text, "service.adb.listen_addrs") == 0) {
        value = "tcp:5555";
    } else {
        snprintf(path, sizeof path, "/dev/virtual/%s", key->text);
        FILE *file = fopen(path, "re");
        if (file) {
            value = fgets(line, sizeof line, file) ? line : value;
            fclose(file);
        }
    }
    return (struct string){strdup(value), strlen(value), strlen(value), 0};
}

int socket(int domain, int type, int protocol) {
    if (domain == AF_VSOCK) {
        errno = EAFNOSUPPORT;
        return -1;
    }
    return syscall(SYS_socket, domain, type, protocol);
}

static int is_tcp(int fd) {
    int domain = AF_UNIX;
    socklen_t size = sizeof domain;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size);
    return domain == AF_INET || domain == AF_INET6;
}

/* A transfer is a tar archive, or any large block, on its way to the host. */
ssize_t write(int fd, const void *data, size_t size) {
    struct stat cuts;
    if (size >= 512 && stat(CUTS, &cuts) == 0 && cuts.st_size > 0 && is_tcp(fd) &&
        (size >= BULK_BYTES || memmem(data, size, "ustar", 5)) && truncate(CUTS, cuts.st_size - 1) == 0) {
        syscall(SYS_write, fd, data, size / 2);
        shutdown(fd, SHUT_RDWR);
        errno = EPIPE;
        return -1;
    }
    return syscall(SYS_write, fd, data, size);
}
