#include "lock.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void recorders_lock(void)
{
    pthread_mutex_lock(&mutex);
}

void recorders_unlock(void)
{
    pthread_mutex_unlock(&mutex);
}
