/* Records allocations, frees and failures, and keeps the live levels. Nothing here needs the
 * GIL. */
#pragma once

#include "recorder.h"

/* The key by which a block is found when it is freed. Two libraries can know their blocks by the
 * same address, so each puts its space into its keys. CuPy's keys have CUDA, whatever the space. */
static inline uint64_t block_key(Space space, uint64_t address)
{
    return address | (uint64_t)space << 56;
}

/* Records a new block with the calling thread's stack. The ledger is LIVE or FOREIGN. This function
 * and the next 4 take the lock. */
void record_allocation(Ledger ledger, uint64_t key, const Fields *block);
/* Records the free of a block. An unknown key is ignored. */
void record_free(Ledger ledger, uint64_t key);
/* Records a free and an allocation of live memory, with no event between them. */
void record_replacement(uint64_t old_key, uint64_t key, const Fields *block);
/* Gives a live block another key. */
void rekey_block(uint64_t old_key, uint64_t key);
/* Records a request that was refused. `pool_limit` is 0 unless a pool's limit was the cause. */
RARE void record_failure(Space space, int device, uint64_t size, uint64_t pool_limit);

/* Moves a level and writes the event. Called with the lock held. */
void ledger_account(Recorder *recorder, Ledger ledger, bool is_free, const Fields *block);
