/* Remembers the uses of each live device block, and writes the first and the last to the trace.
 * Everything here is called with the recorders' lock held. */
#pragma once

#include "core/recorder.h"
#include "files.h"
#include "index.h"

typedef struct Block Block;

/* Follows the blocks of one recorder. */
typedef struct Follower {
    struct Follower *next;
    Recorder *recorder;
    uint64_t since; /* the trace's time of the first block that was followed */
    Index index;
    Block *unwritten;    /* the list of blocks whose last use the trace does not have yet */
    uint64_t next_sweep; /* when to look for idle blocks among them */
    bool has_new_blocks; /* since all were said to escape */
    uint64_t calls;      /* counts the driver calls, so that each uses a block once */
    uint32_t stack;      /* of the current call, once it is known */
    bool knows_stack;
    bool on_side_stream; /* whether the current call is on a stream other than the default one */
    Files files;
} Follower;

extern Follower *_Atomic followers;
#define EACH_FOLLOWER(name) for (Follower *name = followers; name; name = name->next)

/* What a driver call does with the addresses that it is given. */
typedef enum {
    USES,          /* it reads or writes the blocks, and might pass on any pointers in them */
    USES_TABLES,   /* the same, but it only follows such pointers */
    KEEPS_ADDRESS, /* the blocks can be reached unseen from now on */
} Access;

/* The recorder's follower, or NULL. */
Follower *follower_of(const Recorder *recorder);
/* Makes one. NULL without memory. */
Follower *follower_start(Recorder *recorder);
void follower_end(Follower *follower);

void follower_add_block(Follower *follower, const Fields *block);
void follower_remove_block(Follower *follower, const Fields *block);

/* Begins a driver call, to which the next three functions refer. */
void follower_begin_call(Follower *follower, bool on_side_stream);
/* Takes each whole 8-byte word of the bytes for an address. */
void follower_scan(Follower *follower, const void *bytes, size_t length, Access access);
/* The bytes are copied to `target` on the device, and may be a table of pointers. */
void follower_upload(Follower *follower, uint64_t target, const void *bytes, size_t length);
/* The call cannot be read, so any live block may escape through it. */
void follower_lose_sight(Follower *follower);

/* Writes the last use so far of each block. */
void follower_flush(Follower *follower);

/* Another process or device has been given these bytes, whatever blocks lie in them later. */
void followers_expose(uint64_t start, uint64_t end);
