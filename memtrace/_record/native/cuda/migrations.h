/* The migrations of managed memory between the host and a device. */
#pragma once

#include "format.h"

/* Follows a block that is in no space's live ledger. Takes the recorders' lock. */
void migrations_follow_foreign(Fields block);
