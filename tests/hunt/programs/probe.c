/* The probe of tests/conformance/table.rs. Its argument is the target script. */
#include "client.h"
#include <poll.h>
#include <signal.h>

enum outcome { REPLY, ERROR, TIMEOUT };
/* A real client reports its own timeout as an error. */
static const char *OUTCOME_NAMES[] = {"reply", "error", "timeout error"};
static volatile sig_atomic_t is_signalled;
static char reply[256];

static void handle_term(int signal) { is_signalled = signal; }

/* Sends one inline command on a connection of its own. */
static enum outcome send_command(const char *command, int timeout_ms) {
    struct sockaddr_in address = get_address(getenv("REDIS_PORT"));
    struct pollfd server = {socket(AF_INET, SOCK_STREAM, 0), POLLIN};
    enum outcome outcome = ERROR;
    memset(reply, 0, sizeof reply);
    if (connect(server.fd, (struct sockaddr *)&address, sizeof address) == 0 && dprintf(server.fd, "%s\n", command) > 0) {
        int ready_count;
        while ((ready_count = poll(&server, 1, timeout_ms)) < 0) {}
        if (ready_count == 0) outcome = TIMEOUT;
        else if (read(server.fd, reply, sizeof reply - 1) > 0 && reply[0] != '-') outcome = REPLY;
    }
    close(server.fd);
    return outcome;
}

/* Returns the number of failed attempts. */
static int retry_command(const char *command) {
    int failure_count = 0;
    for (; send_command(command, 1000) != REPLY; failure_count++) usleep(100000);
    return failure_count;
}

/* Reads the three keys, of which a missing one is 0. Returns the number of failed attempts. */
static int read_keys(int values[3]) {
    int failure_count = retry_command("MGET effect lease lease-at-effect");
    char *cursor = reply;
    for (int index = 0; index < 3; index++) {
        cursor = strchr(cursor + 1, '$');
        values[index] = cursor[1] == '-' ? 0 : atoi(strchr(cursor, '\n') + 1);
    }
    return failure_count;
}

int main(int argc, char **argv) {
    signal(SIGTERM, handle_term);
    signal(SIGPIPE, SIG_IGN);
    char command[512];
    const char *first_word = "restarted";
    if (send_command("INCR starts", -1) != REPLY) return 1;
    if (atoi(reply + 1) == 1) {
        if (send_command("SET lease 1 PX 500", -1) != REPLY) return 1;
        sprintf(command, "EVAL \"%s\" 0", argv[argc - 1]);
        first_word = OUTCOME_NAMES[send_command(command, 1000)];
    }
    int values[3], later_values[3];
    int failure_count = read_keys(values);
    sleep(3);
    read_keys(later_values);
    sprintf(command, "SET observed \"%s%s effect=%d lease=%d lease-at-effect=%d later-effect=%d%s\" NX", first_word,
            failure_count ? " unreachable" : "", values[0], values[1], values[2], later_values[0],
            is_signalled ? " signalled" : "");
    retry_command(command);
}
