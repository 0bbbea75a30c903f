/* client ARG...: sends one command to $OTHER_PORT, or else $REDIS_PORT, and prints the reply's last line.
 * It exits with 1 for a null or an error, and with 2 if no reply comes. */
#include "client.h"

int main(int count, char **args) {
    char command[4000] = "";
    for (int index = 1; index < count; index++) strcat(strcat(command, args[index]), " ");
    char *reply = call(connect_to(getenv("OTHER_PORT") ?: getenv("REDIS_PORT")), "%s", command);
    return reply ? puts(reply) < 0 : 1;
}
