/* Preloaded, it puts a process on the host "far", whose locks other hosts do not see. */
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

int gethostname(char *name, size_t length)
{
    snprintf(name, length, "far");
    return 0;
}

int uname(struct utsname *names)
{
    int result = (int)syscall(SYS_uname, names);
    strcpy(names->nodename, "far");
    return result;
}

#ifndef SHARES_LOCKS
int flock(int descriptor, int operation)
{
    return 0;
}
#endif
