/* The code objects that stacks are made of. They are known by address, and holding on to them would
 * change the program, so their deaths are watched. Called with the recorders' lock held. */
#pragma once

#include "frames.h"

/* Where an instruction is in its file. */
typedef struct {
    int line;
    int start, end; /* the columns of its expression, or -1; an end on a later line is 0 */
} Position;

/* How many numbered code objects have died. */
extern uint64_t code_deaths;

void codes_watch(void);
/* Numbers code objects from 1 as they come, never using a number again. 0 if memory runs out. */
uint64_t code_number(PyCodeObject *code);
/* Whether those up to this number all live on since that count of deaths. In doubt, no. */
bool codes_survive(uint64_t highest_number, uint64_t since_deaths);
Position code_position(Frame frame);
