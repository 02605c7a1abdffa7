/* Registers the custom call by XLA's untyped API: TensorFlow 2.15 to 2.18. */
#include "api.h"
#include "bindings/xla/custom_call.h"
#include "libstdcxx.h"

/* xla::CustomCallTargetRegistry::Global() and Register() */
#define GLOBAL_REGISTRY "_ZN3xla24CustomCallTargetRegistry6GlobalEv"
#define REGISTER_TARGET                                                        \
    "_ZN3xla24CustomCallTargetRegistry8RegisterERKNSt7__cxx1112basic_stringIc" \
    "St11char_traitsIcESaIcEEEPvS8_"

/* This replaces XlaCustomCallStatusSetFailure(), which is not exported. */
static void set_failure(cxx_optional_string *failure, const char *message)
{
    size_t bytes = strlen(message) + 1;
    void *(*operator_new)(size_t);

    *(void **)&operator_new = rondel__tf_symbol(LIBSTDCXX_OPERATOR_NEW);
    failure->value = cxx_string_of(memcpy(operator_new(bytes), message, bytes));
    failure->engaged = true;
}

static void run(const xla_frame *frame, cxx_optional_string *failure)
{
    graph_status status = {0};

    rondel__xla_run(frame, &status);
    if (status.code != GRAPH_OK)
        set_failure(failure, status.message);
}

/* On a GPU the results follow the operands, in the same array. */
static void *locate(const xla_frame *frame, size_t count, size_t index,
                    bool result)
{
    void *const *operands = frame->operands;
    void *const *results =
        frame->results ? frame->results : operands + count + 1;

    return result ? results[index] : operands[index];
}

static void run_on_host(void *results, const void **operands,
                        const char *description, size_t bytes,
                        cxx_optional_string *failure)
{
    xla_frame frame = {
        {description, bytes}, RONDEL_HOST, NULL, locate, operands, results};

    run(&frame, failure);
}

static void run_on_gpu(void *stream, void **buffers, const char *description,
                       size_t bytes, cxx_optional_string *failure)
{
    xla_frame frame = {
        {description, bytes}, RONDEL_CUDA, stream, locate, buffers, NULL};

    run(&frame, failure);
}

const char *rondel_tensorflow_open_xla_legacy(void)
{
    cxx_string target = cxx_string_of(XLA_TARGET), host = cxx_string_of("Host"),
               cuda = cxx_string_of("CUDA");
    void (*add)(void *registry, const cxx_string *target, void (*run)(void),
                const cxx_string *platform);
    void *(*get_registry)(void);

    *(void **)&get_registry = rondel__tf_symbol(GLOBAL_REGISTRY);
    *(void **)&add = rondel__tf_symbol(REGISTER_TARGET);
    if (!get_registry || !add)
        return "it does not export XLA's registry of custom calls";
    add(get_registry(), &target, (void (*)(void))run_on_host, &host);
    add(get_registry(), &target, (void (*)(void))run_on_gpu, &cuda);
    return NULL;
}
