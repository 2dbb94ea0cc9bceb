#define _GNU_SOURCE
#include "got.h"

#include <dlfcn.h>
#include <link.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__aarch64__)
#define FILLS_SLOT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#elif defined(__x86_64__)
#define FILLS_SLOT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#else
#define FILLS_SLOT(type) false
#endif

/* A shared library, as the loader has mapped it. */
typedef struct {
    const char *file_name, *path;
    uintptr_t base;
    const Elf64_Phdr *headers;
    int header_count;
} Library;

static int match_library(struct dl_phdr_info *loaded, size_t size, void *wanted)
{
    (void)size;
    Library *library = wanted;
    if (strcmp(basename(loaded->dlpi_name), library->file_name))
        return 0;
    *library = (Library){library->file_name, loaded->dlpi_name, loaded->dlpi_addr,
                         loaded->dlpi_phdr, loaded->dlpi_phnum};
    return 1;
}

static bool find_library(const char *file_name, Library *library)
{
    *library = (Library){.file_name = file_name};
    return dl_iterate_phdr(match_library, library);
}

static bool lies_in(const Library *library, uint32_t segment_type, uintptr_t address)
{
    for (int index = 0; index < library->header_count; index++) {
        const Elf64_Phdr *header = &library->headers[index];
        if (header->p_type == segment_type &&
            address - (library->base + header->p_vaddr) < header->p_memsz)
            return true;
    }
    return false;
}

static uint64_t dynamic_value(const Library *library, int64_t tag)
{
    for (int index = 0; index < library->header_count; index++) {
        if (library->headers[index].p_type != PT_DYNAMIC)
            continue;
        const Elf64_Dyn *entry = (const void *)(library->base + library->headers[index].p_vaddr);
        for (; entry->d_tag != DT_NULL; entry++)
            if (entry->d_tag == tag)
                return entry->d_un.d_val;
    }
    return 0;
}

/* Some loaders add the library's base to these addresses, and others leave that to us. */
static const void *dynamic_table(const Library *library, int64_t tag)
{
    uint64_t address = dynamic_value(library, tag);
    return (const void *)(address < library->base ? library->base + address : address);
}

static void **find_slot(const Library *library, const char *symbol)
{
    static const int64_t tables[][2] = {{DT_JMPREL, DT_PLTRELSZ}, {DT_RELA, DT_RELASZ}};
    const Elf64_Sym *symbols = dynamic_table(library, DT_SYMTAB);
    const char *names = dynamic_table(library, DT_STRTAB);
    for (size_t which = 0; which < sizeof tables / sizeof *tables; which++) {
        const Elf64_Rela *entry = dynamic_table(library, tables[which][0]);
        const Elf64_Rela *end = entry + dynamic_value(library, tables[which][1]) / sizeof *entry;
        for (; entry < end; entry++)
            if (FILLS_SLOT(ELF64_R_TYPE(entry->r_info)) &&
                !strcmp(names + symbols[ELF64_R_SYM(entry->r_info)].st_name, symbol))
                return (void **)(library->base + entry->r_offset);
    }
    return NULL;
}

static void *exported(const Library *library, const char *symbol)
{
    void *handle = dlopen(library->path, RTLD_LAZY | RTLD_NOLOAD);
    return handle ? dlsym(handle, symbol) : NULL;
}

/* Until its first call, a slot leads to the loader, which would write the slot over. */
static void *function_behind(const Library *library, void **slot, const char *symbol)
{
    if (!lies_in(library, PT_LOAD, (uintptr_t)*slot))
        return *slot;
    void *global = dlsym(RTLD_DEFAULT, symbol);
    return global ? global : exported(library, symbol);
}

/* The loader takes write access from each page whose last byte is in the RELRO segment. */
static bool protect(const Library *library, void **slot, int access)
{
    uintptr_t size = (uintptr_t)sysconf(_SC_PAGESIZE), page = (uintptr_t)slot & -size;
    return !lies_in(library, PT_GNU_RELRO, page + size - 1) ||
           mprotect((void *)page, size, access) == 0;
}

bool slots_exchange(const char *file_name, const Exchange *exchanges, size_t count)
{
    Library library;
    if (!find_library(file_name, &library))
        return false;
    void **slots[count];
    for (size_t index = 0; index < count; index++) {
        const Exchange *exchange = &exchanges[index];
        if (!(slots[index] = find_slot(&library, exchange->symbol)))
            return false;
        if (!*exchange->original)
            *exchange->original = function_behind(&library, slots[index], exchange->symbol);
        if (!*exchange->original)
            return false;
    }
    for (size_t index = 0; index < count; index++) {
        if (!protect(&library, slots[index], PROT_READ | PROT_WRITE))
            return false;
        __atomic_store_n(slots[index], exchanges[index].replacement, __ATOMIC_RELEASE);
        protect(&library, slots[index], PROT_READ);
    }
    return true;
}

void *library_function(const char *file_name, const char *symbol)
{
    Library library;
    return find_library(file_name, &library) ? exported(&library, symbol) : NULL;
}
