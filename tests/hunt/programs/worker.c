/* worker MODE: workers that keep one connection open. */
#include "client.h"
#include <poll.h>
#include <pthread.h>
#include <sys/random.h>
#include <sys/time.h>
#include <time.h>

static int server;

static void *add_one(void *delay_us) {
    int own = connect_to(getenv("REDIS_PORT"));
    if (delay_us) usleep((long)delay_us);
    call(own, "SET sum %d", atoi(call(own, "GET sum")) + 1);
    return NULL;
}

/* Echoes one byte from the pipe. A snapshot must give this thread and its pipe to each copy. */
static void *relay(void *pipes) {
    char byte;
    if (read(((int *)pipes)[0], &byte, 1) == 1) call(server, "INCR relayed:%d", getpid() > 0);
    return NULL;
}

int main(int count, char **args) {
#define ON(name) if (!strcmp(args[1], name))
    pthread_t thread;
    int pipes[2];
    ON("slow-start") {
        if (pipe(pipes) < 0) return 1;
        pthread_create(&thread, NULL, relay, pipes);
        for (volatile long step = 0; step < 30000000; step++) {}
    }
    server = connect_to(getenv("REDIS_PORT"));
    ON("slow-start") return call(server, "INCR started") && write(pipes[1], "x", 1) == 1 ? pthread_join(thread, NULL) : 1;
    ON("late-thread") {
        pthread_create(&thread, NULL, add_one, (void *)5000);
        add_one(NULL);
        pthread_join(thread, NULL);
    }
    ON("spin") while (call(server, "GET lease")) {}
    ON("retry-on-timeout") {
        struct pollfd reply = {server, POLLIN};
        if (write(server, "INCR paid\n", 10) < 0 || !poll(&reply, 1, 1000)) call(connect_to(getenv("REDIS_PORT")), "INCR paid");
    }
    ON("resend-pipeline") {
        char reply[64];
        if (write(server, "INCR a\nINCR b\nINCR c\n", 21) < 0) return 1;
        /* It takes a connection that ends with no reply at all to mean that nothing has run. */
        if (read(server, reply, sizeof reply) <= 0) call(connect_to(getenv("REDIS_PORT")), "INCR c");
        else while (read(server, reply, sizeof reply) > 0 && poll(&(struct pollfd){server, POLLIN}, 1, 100)) {}
    }
    ON("report-readonly") {
        call(server, "INCR a");
        if (!call(server, "INCR b")) puts("refused");
    }
    ON("own-lease") {
        /* The lease is a deadline by the worker's own clock. */
        while (!call(server, "SET lease %ld NX", time(NULL) + 30)) {
            char *deadline = call(server, "GET lease");
            if (deadline && atol(deadline) < time(NULL)) call(server, "DEL lease"); else sleep(1);
        }
        call(server, "SET sum %d", atoi(call(server, "GET sum")) + 1);
        call(server, "DEL lease");
    }
    ON("counts-polls") {
        for (int poll = 0; poll < 3000; poll++) call(server, "GET idle"), usleep(100000);
        call(server, "SET recovered 1");
    }
    unsigned number;
    ON("token") getrandom(&number, 4, 0), call(server, "SET token %u", number);
    ON("coin") getrandom(&number, 4, 0), call(server, number % 2 ? "INCR heads" : "INCR tails");
    ON("rare-branch") getrandom(&number, 4, 0), call(server, number % 100000 ? "INCR sum" : "INCRBY sum 2");
    ON("datagram") {
        struct sockaddr_in address = get_address(getenv("UDP_PORT"));
        int peer = socket(AF_INET, SOCK_DGRAM, 0);
        call(server, "SET lock 1 PX 100");
        sendto(peer, "?", 1, 0, (struct sockaddr *)&address, sizeof address);
        if (poll(&(struct pollfd){peer, POLLIN}, 1, 30000) && call(server, "GET lock")) call(server, "SET answered 1");
    }
}
