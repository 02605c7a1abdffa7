#include "api.h"

#include "libstdcxx.h"

#include <dlfcn.h>

tf_api tf;

/* The ops' functions are in the first library. XLA's depend on the release. */
static const char *const libraries[] = {"libtensorflow_framework.so.2",
                                        "libtensorflow_cc.so.2"};

void *rondel__tf_symbol(const char *name)
{
    void *symbol = NULL;

    for (size_t i = 0; !symbol && i < sizeof libraries / sizeof *libraries;
         i++) {
        void *library = dlopen(libraries[i], RTLD_LAZY | RTLD_NOLOAD);

        if (library) {
            symbol = dlsym(library, name);
            dlclose(library);
        }
    }
    return symbol;
}

const char *rondel__tf_open(void)
{
    static const struct {
        const char *name, *lacking;
        void **field;
    } functions[] = {
#define TF_ENTRY(result, name, ...)                                            \
    {"TF_" #name, "the loaded TensorFlow lacks TF_" #name, (void **)&tf.name},
        TF_FUNCTIONS(TF_ENTRY)
#undef TF_ENTRY
    };

    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        *functions[i].field = rondel__tf_symbol(functions[i].name);
        if (!*functions[i].field)
            return functions[i].lacking;
    }
    if (!rondel__tf_symbol(LIBSTDCXX_ONLY_SYMBOL))
        return "the loaded TensorFlow was not built with libstdc++";
    return NULL;
}
