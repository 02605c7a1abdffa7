#include "test/mpi/memory.h"

void memory_start(void)
{
}

rondel_memory memory_kind(void)
{
    return RONDEL_HOST;
}

bool memory_is_flat(void)
{
    return false;
}

void memory_check_path(const rondel_group *world)
{
    (void)world;
}

unsigned char *memory_mirror(unsigned char *block, size_t bytes)
{
    (void)bytes;
    return block;
}

/* NOLINTBEGIN(readability-non-const-parameter): the header sets the types. */
void memory_upload(unsigned char *mirror, const unsigned char *block,
                   size_t bytes)
{
    (void)mirror;
    (void)block;
    (void)bytes;
}

void memory_download(unsigned char *block, unsigned char *mirror, size_t bytes)
{
    (void)block;
    (void)mirror;
    (void)bytes;
}
/* NOLINTEND(readability-non-const-parameter) */
