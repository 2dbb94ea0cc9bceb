#define _GNU_SOURCE
#include "scratch.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define FIRST_BYTES ((size_t)256 << 10)
#define HUGE_PAGE ((size_t)2 << 20)
#define LARGEST_BYTES ((size_t)16 << 30) /* so that indices fit in 32 bits */
#define MODEST_BYTES ((size_t)128 << 20) /* the nodes of four million objects */
#define MOST_VARIABLES 32

jmp_buf abandon_look;
Budget scratch_budget;

static Vector *vectors[MOST_VARIABLES];
static Table *tables[MOST_VARIABLES];
static size_t vector_count, table_count;

/* Not malloc, which would keep the pages, and tune itself to sizes that are not the program's. */
bool vector_grow(Vector *vector, size_t bytes)
{
    size_t mapped = vector->mapped ? vector->mapped : FIRST_BYTES;
    while (mapped < bytes)
        mapped *= 2;
    if (scratch_budget == MODEST && mapped > MODEST_BYTES)
        scratch_budget = OUTGROWN;
    if (scratch_budget == OUTGROWN || mapped >= LARGEST_BYTES)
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
    Fields *value = table_insert(table, key ? key : 1);
    if (!value)
        longjmp(abandon_look, 1);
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
