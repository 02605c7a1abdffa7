#include "core/os/symbols.h"

#include <dlfcn.h>
#include <string.h>

const char *rondel__symbols_find(void *table, void *library,
                                 const rondel_symbol *symbols, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);

        if (!address)
            return symbols[i].name;
        memcpy((char *)table + symbols[i].offset, &address, sizeof address);
    }
    return NULL;
}
