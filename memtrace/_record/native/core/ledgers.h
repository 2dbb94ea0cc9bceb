/* Records blocks as they come and go, and keeps the live levels. Nothing here needs the GIL.
 */
#pragma once

#include "recorder.h"

/* A key identifies a block when it is freed. Two libraries can know their blocks by the same
 * address, so each puts its space into its keys. CuPy's keys have CUDA, whatever the space. */
static inline uint64_t block_key(Space space, uint64_t address)
{
    return address | (uint64_t)space << 56;
}

/* These take the lock. The ledger is LIVE or FOREIGN. */
void record_allocation(Ledger ledger, uint64_t key, const Fields *block);
void record_free(Ledger ledger, uint64_t key);
/* A free and an allocation of live memory, with no event between them. */
void record_replacement(uint64_t old_key, uint64_t key, const Fields *block);
void rekey_block(uint64_t old_key, uint64_t key);
RARE void record_failure(Space space, int device, uint64_t size, uint64_t pool_limit);

/* Moves a level and writes the event. Called with the lock held. */
void ledger_account(Recorder *recorder, Ledger ledger, bool giving_back, const Fields *block);
