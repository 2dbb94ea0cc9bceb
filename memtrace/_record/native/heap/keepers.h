/* Matches arrays with the live blocks, and decides for each block what keeps it. */
#pragma once

#include "arrays.h"
#include "core/recorder.h"
#include "routes.h"

typedef struct {
    uint64_t key;
    Fields fields;
    uint32_t last_holder;
    uint32_t description : 31, is_left_out : 1; /* see report.c */
} Block;

/* What a look says of a block. */
typedef struct {
    Path path;
    PathSet others;
    bool has_more;            /* there are keepers beyond these paths */
    bool has_weak_references; /* so the program can tell when it is freed */
    bool view_repeats;
    uint32_t cycle; /* of garbage */
    uint64_t view_bytes;
    Array array; /* the one that spans it, if it has a dtype */
} Keeper;

/* The allocation that is under way, if there is one. */
typedef struct {
    uint64_t key;   /* of its block, or 0 if it failed */
    uint64_t bytes; /* that it asked for */
    uint32_t stack;
} Asking;

typedef VECTOR(Block) Blocks;
/* By space and address. */
extern Blocks blocks;

/* Copies the recorder's live blocks, of the spaces whose bits are set. Takes the lock.
 * False if there is no memory for that. */
bool keepers_list_blocks(Recorder *recorder, unsigned spaces);
/* Follows the search of the heap. */
void keepers_find(void);
/* Whether the reference counts prove that nothing outside the graph keeps any of the blocks. */
bool keepers_are_complete(void);
Keeper keeper_of(const Block *block, Asking asking);
/* The array that waits for this many bytes; without a dtype if there is none. */
Array array_waiting_for(uint64_t bytes);
