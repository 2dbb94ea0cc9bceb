#define _GNU_SOURCE
#include "source_files.h"

#include <fcntl.h>
#include <unistd.h>

#include "streams.h"

static Table kept; /* the id of each is its descriptor */

int source_open(const char *path, const struct stat *status)
{
    const Fields *known = table_find(&kept, file_key(status));
    struct stat now; /* the program may have closed it, and used its number for another file */
    if (known && fstat((int)known->id, &now) == 0 && file_key(&now) == file_key(status))
        return (int)known->id;
    table_remove(&kept, file_key(status), &(Fields){0});
    return open_private(path, O_RDONLY);
}

void source_close(int descriptor, const struct stat *status)
{
    if (table_find(&kept, file_key(status)))
        return;
    struct flock lock = {.l_type = F_WRLCK};
    Fields *known;
    if (fcntl(descriptor, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK)
        close(descriptor);
    else if ((known = table_insert(&kept, file_key(status))))
        known->id = (uint32_t)descriptor;
}
