/* Tracks the code objects that stacks are made of. They are known by address, and keeping them
 * alive would change the program, so their deallocation is hooked. Call these with the recorders'
 * lock held, except for codes_watch. */
#pragma once

#include "frames.h"

/* Where an instruction is in its file. */
typedef struct {
    int line;
    int start, end; /* the columns of its expression, or -1; an end on a later line is 0 */
} Position;

/* How many numbered code objects have died. */
extern uint64_t code_deaths;

/* Hooks the deallocation of code objects. It may be repeated. */
void codes_watch(void);
/* Numbers code objects from 1 as they come, never using a number again. 0 if memory runs out. */
uint64_t code_number(PyCodeObject *code);
/* Whether all code objects up to this number have survived since code_deaths had that value. False
 * if that is no longer known. */
bool codes_survive(uint64_t highest_number, uint64_t since_deaths);
/* The line and columns of the frame's current instruction. */
Position code_position(Frame frame);
