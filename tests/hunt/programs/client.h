/* A Redis client for inline commands with short replies. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct sockaddr_in get_address(const char *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(port))};
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return address;
}

/* Exits with 2 if the connection fails. */
static int connect_to(const char *port) {
    struct sockaddr_in address = get_address(port);
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(server, (struct sockaddr *)&address, sizeof address) < 0) exit(2);
    return server;
}

/* Returns the reply's last line, or NULL for a null or an error. Exits with 2 if no reply comes. */
static char *call(int server, const char *format, ...) {
    static __thread char text[4096];
    va_list args;
    va_start(args, format);
    int length = vsprintf(text, format, args);
    text[length++] = '\n';
    if (write(server, text, length) < 0 || (length = read(server, text, sizeof text)) < 3) exit(2);
    text[length - 2] = '\0';
    if (text[0] == '-' || (text[0] != ':' && strcmp(text + 1, "-1") == 0)) return NULL;
    char *last = strrchr(text, '\n');
    return last ? last + 1 : text + 1;
}
