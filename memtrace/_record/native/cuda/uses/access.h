/* Tells every follower what one driver call does with the addresses that it is given. */
#pragma once

#include "follower.h"
#include "cuda/cupti.h"

/* A driver call that is being read. */
typedef struct {
    Queue queue;
    Access access; /* KEEPS_ADDRESS if a graph captures it, since the graph's launches name no
                      blocks */
} Reading;

/* Asks the driver about a call on this stream, so the recorders' lock must not be held. */
Reading access_describe(DriverCall call, uint64_t stream);
/* The same, for a call whose hook has the stream's position. */
Reading access_describe_hooked(DriverCall call);

/* Takes the lock, and begins the call in each follower. The caller unlocks. */
void access_begin(Reading reading);
/* As follower_scan, for each follower. The bytes may be NULL. */
void access_scan(const void *bytes, size_t length, Access access);

/* For a call whose addresses cannot be read: every live block escapes, and a warning names the
 * call. Takes the lock. */
void access_unreadable(DriverCall call);
