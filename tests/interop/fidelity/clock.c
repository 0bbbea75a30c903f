/* Preloaded into Redis: the time is the Unix milliseconds that the test keeps in the file "clock".
 * libfaketime can do this too, but it reopens its file on every call, which triples a long run. */
#include <fcntl.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>

static uint64_t now_ms(void) {
    static const volatile uint64_t *shared;
    if (!shared) shared = mmap(0, sizeof *shared, PROT_READ, MAP_SHARED, open("clock", O_RDONLY), 0);
    return *shared;
}

int gettimeofday(struct timeval *now, void *zone) {
    (void)zone;
    uint64_t ms = now_ms();
    *now = (struct timeval){ms / 1000, ms % 1000 * 1000};
    return 0;
}

time_t time(time_t *out) {
    time_t seconds = now_ms() / 1000;
    if (out) *out = seconds;
    return seconds;
}
