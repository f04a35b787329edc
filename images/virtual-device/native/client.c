/* am, cmd, settings, logcat and the rest are links to this program. Like Android's `cmd`, it hands its
 * arguments and standard streams to the system server and exits with the status that comes back. */
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static char request[128 * 1024]; /* folder, command and arguments, each ending in a NUL */

int main(int count, char **words) {
    char *slash = strrchr(words[0], '/');
    if (slash) words[0] = slash + 1;
    if (!getcwd(request, 4096)) strcpy(request, "/");
    size_t size = strlen(request) + 1;
    for (int i = 0; i < count; i++) {
        size_t length = strlen(words[i]) + 1;
        if (size + length > sizeof request) {
            fprintf(stderr, "%s: Argument list too long\n", words[0]);
            return 1;
        }
        memcpy(request + size, words[i], length);
        size += length;
    }

    int streams[] = {0, 1, 2};
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof streams)];
    } control = {.header = {CMSG_LEN(sizeof streams), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), streams, sizeof streams);
    struct iovec body = {request, size};
    struct msghdr message = {
        .msg_iov = &body, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    struct sockaddr_un address = {AF_UNIX, "/dev/virtual/system"};

    unsigned char status;
    int server = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    if (connect(server, (struct sockaddr *)&address, sizeof address) != 0 ||
        sendmsg(server, &message, MSG_NOSIGNAL) < 0 || read(server, &status, 1) != 1) {
        fprintf(stderr, "%s: Failure calling service: Broken pipe (32)\n", words[0]);
        return 224;
    }
    return status;
}
