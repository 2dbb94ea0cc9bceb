#define _GNU_SOURCE
#include "scratch.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define FIRST_BYTES ((size_t)64 << 10)
#define HUGE_PAGE ((size_t)2 << 20)
#define LARGEST_BYTES ((size_t)16 << 30) /* so that indices fit in 32 bits */
#define MOST_VARIABLES 40

static struct {
    bool is_bounded, was_refused;
    size_t charged;
} budget;

static Vector *vectors[MOST_VARIABLES];
static Table *tables[MOST_VARIABLES];
static size_t vector_count, table_count;

void scratch_begin(bool is_bounded)
{
    budget = (__typeof__(budget)){.is_bounded = is_bounded};
}

bool scratch_is_bounded(void)
{
    return budget.is_bounded;
}

bool scratch_charge(size_t bytes)
{
    budget.charged += bytes;
    budget.was_refused |= budget.is_bounded && budget.charged > SCRATCH_BOUND;
    return !budget.was_refused;
}

bool scratch_was_refused(void)
{
    return budget.was_refused;
}

/* Not malloc, which would keep the pages, and tune itself to sizes that are not the program's. */
bool vector_grow(Vector *vector, size_t bytes)
{
    /* All that is mapped is charged, so a bounded scan grows in small steps. */
    size_t step = budget.is_bounded ? vector->mapped / 16 : vector->mapped;
    size_t mapped = bytes > vector->mapped + step ? bytes : vector->mapped + step;
    size_t unit = mapped > HUGE_PAGE / 2 && !budget.is_bounded ? HUGE_PAGE : FIRST_BYTES;
    mapped = (mapped + unit - 1) / unit * unit;
    if (mapped >= LARGEST_BYTES || !scratch_charge(mapped - vector->mapped))
        return false;
    void *items = vector->items ? mremap(vector->items, vector->mapped, mapped, MREMAP_MAYMOVE)
                                : mmap(NULL, mapped, PROT_READ | PROT_WRITE,
                                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (items == MAP_FAILED)
        return false;
    if (mapped >= HUGE_PAGE) /* faults on small pages would be a third of a look's time */
        madvise(items, mapped, MADV_HUGEPAGE);
    if (!vector->items)
        vectors[vector_count++] = vector;
    vector->items = items;
    vector->mapped = mapped;
    return true;
}

Fields *scratch_entry(Table *table, uint64_t key)
{
    bool is_first = !table->entries;
    /* malloc may keep the pages of a table that has grown, so each size is charged in full. */
    if (table_is_full(table) && !scratch_charge(2 * table->capacity * sizeof(Entry)))
        abandon_scan();
    Fields *value = table_insert(table, key ? key : 1);
    if (!value)
        abandon_scan();
    if (is_first)
        tables[table_count++] = table;
    return value;
}

void scratch_release(void)
{
    while (vector_count) {
        Vector *vector = vectors[--vector_count];
        munmap(vector->items, vector->mapped);
        *vector = (Vector){0};
    }
    while (table_count)
        table_clear(tables[--table_count]);
}

bool peek(void *target, const void *source, size_t length)
{
    struct iovec local = {target, length}, remote = {(void *)source, length};
    return !length ||
           syscall(SYS_process_vm_readv, getpid(), &local, 1L, &remote, 1L, 0L) == (long)length;
}
