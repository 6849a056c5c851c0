/* Preloaded into a daemon: while the file that SLOW_DISK names exists, each sync takes 50 to 800 ms. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MICROSECONDS
#define MICROSECONDS (50000 + rand() % 750000)
#endif

static int slowly(long call, int descriptor) {
    const char *flag = getenv("SLOW_DISK");
    if (flag && access(flag, F_OK) == 0)
        usleep(MICROSECONDS);
    return syscall(call, descriptor);
}

int fsync(int descriptor) { return slowly(SYS_fsync, descriptor); }
int fdatasync(int descriptor) { return slowly(SYS_fdatasync, descriptor); }
