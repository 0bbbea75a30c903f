/* web shop MODE | web provider | web charge [KEY]: HTTP servers on $PORT, and a client of $PAY_PORT. */
#include "client.h"
#include <fcntl.h>
#include <pthread.h>

static char **args;

static int sell(void) {
    int redis = connect_to(getenv("REDIS_PORT"));
    if (!strcmp(args[2], "atomic")) return atoi(call(redis, "DECR stock")) >= 0;
    return atoi(call(redis, "GET stock")) > 0 && call(redis, "DECR stock");
}

/* Appends the request to a file, unless the file has its idempotency key. */
static int record_charge(char *request) {
    char path[512], charges[4096] = "", *key = strstr(request, "Idempotency-Key:");
    sprintf(path, "%s/charges", getenv("REDOUBLE_DIR"));
    int file = open(path, O_RDWR | O_CREAT | O_APPEND, 0600);
    if (key) *strchr(key, '\r') = '\0';
    if (read(file, charges, sizeof charges - 1) >= 0 && !(key && strstr(charges, key))) dprintf(file, "%s\n", key ?: "charge");
    return close(file) == 0;
}

static void *serve(void *socket) {
    char request[4096] = "";
    int client = (long)socket;
    if (read(client, request, sizeof request - 1) <= 0) return close(client), NULL;
    if (args[2] && !strcmp(args[2], "garbage")) dprintf(client, "not HTTP\r\n\r\n");
    else dprintf(client, "HTTP/1.1 %d X\r\nContent-Length: 2\r\n\r\nok", (args[2] ? sell() : record_charge(request)) ? 201 : 409);
    return close(client), NULL;
}

static int charge(void) {
    char response[256];
    struct timeval timeout = {2, 0};
    int provider = connect_to(getenv("PAY_PORT"));
    setsockopt(provider, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    dprintf(provider, "POST /charges HTTP/1.1\r\nHost: pay\r\nAuthorization: Bearer SECRET\r\n%s%s%sContent-Length: 0\r\n\r\n",
            args[2] ? "Idempotency-Key: " : "", args[2] ?: "", args[2] ? "\r\n" : "");
    return read(provider, response, sizeof response) <= 0;
}

int main(int count, char **arguments) {
    args = arguments;
    if (!strcmp(args[1], "charge")) return charge();
    struct sockaddr_in address = get_address(getenv("PORT"));
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) < 0 || listen(listener, 8) < 0) return 1;
    for (pthread_t thread;;) pthread_create(&thread, NULL, serve, (void *)(long)accept(listener, NULL, NULL));
}
