/* wait MECHANISM: waits for 100 s in one of the ways that programs do, and prints the seconds that its clock shows. */
#include "client.h"
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <time.h>

static void ignore_signal(int signal) {}
static void *sleep_in_thread(void *unused) { return sleep(100), NULL; }

static double read_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(int count, char **args) {
    struct itimerspec setting = {.it_value = {100, 0}};
    struct timeval timeout = {100, 0};
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 100;
    signal(SIGALRM, ignore_signal);
    double start = read_clock();
    long word;
#define ON(name) if (!strcmp(args[1], name))
    ON("nanosleep") syscall(SYS_nanosleep, &setting.it_value, NULL);
    ON("poll") poll(NULL, 0, 100000);
    ON("select") select(0, NULL, NULL, NULL, &timeout);
    ON("epoll") epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, 100000);
    ON("alarm") alarm(100), pause();
    ON("setitimer") setitimer(ITIMER_REAL, &(struct itimerval){.it_value = timeout}, NULL), pause();
    ON("sigtimedwait") sigtimedwait(&(sigset_t){0}, NULL, &setting.it_value);
    ON("spin") while (read_clock() < start + 100) {}
    ON("timerfd") {
        int timer = timerfd_create(CLOCK_MONOTONIC, 0);
        timerfd_settime(timer, 0, &setting, NULL);
        if (read(timer, &word, 8) != 8) return 1;
    }
    ON("timer_create") {
        timer_t timer;
        timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = SIGALRM}, &timer);
        timer_settime(timer, 0, &setting, NULL);
        pause();
    }
    ON("semaphore") {
        sem_t semaphore;
        sem_init(&semaphore, 0, 0);
        sem_timedwait(&semaphore, &deadline);
    }
    ON("socket") {
        int server = connect_to(getenv("REDIS_PORT"));
        setsockopt(server, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
        if (read(server, &word, 8) >= 0) return 1;
    }
    ON("threads") {
        pthread_t threads[50];
        for (int index = 0; index < 50; index++) pthread_create(&threads[index], NULL, sleep_in_thread, NULL);
        for (int index = 0; index < 50; index++) pthread_join(threads[index], NULL);
    }
    printf("%.0f\n", read_clock() - start);
}
