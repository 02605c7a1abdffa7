/* Compares the engine's own declarations of CUDA's driver with the real cuda.h.
 */
#include "ops/cuda/driver/cuda_api.h"
#include "test/support/suite.h"

#include <cuda.h>
#include <string.h>

/* NOLINTBEGIN(bugprone-macro-parentheses): types */
#define SAME_TYPE(name, theirs, ours)                                          \
    CHECK(__builtin_types_compatible_p(theirs, ours), "%s differs", name);

/* An enumeration is compatible with the integer type that it is passed as. */
static void every_type_is_the_same(void)
{
#define TYPE(name, type) SAME_TYPE(#name, name, type)
    RONDEL_DRIVER_TYPES(TYPE)
}

static void every_struct_is_one_array(void)
{
#define STRUCT(name, field, size)                                              \
    SAME_TYPE(#name, __typeof__((name){0}.field), char[size])                  \
    CHECK(sizeof(name) == (size) && _Alignof(name) == 1, #name " has more");
    RONDEL_DRIVER_STRUCTS(STRUCT)
}

static void every_call_has_its_type(void)
{
#define CALL(call, suffix, parameters)                                         \
    SAME_TYPE(#call, __typeof__(call), CUresult parameters)
    RONDEL_DRIVER_CALLS(CALL)
}
/* NOLINTEND(bugprone-macro-parentheses) */

static void every_constant_has_its_value(void)
{
#define CONSTANT(name, value) CHECK((name) == (value), #name " differs");
    RONDEL_DRIVER_CONSTANTS(CONSTANT)
}

/* cuda.h selects a call's version by defining its name as that symbol. */
static void every_call_has_its_symbol(void)
{
#undef cuEventElapsedTime /* The engine wants the first version. */
#define QUOTE(symbol) #symbol
#define SYMBOL(call, suffix, parameters)                                       \
    CHECK(strcmp(#call suffix, QUOTE(call)) == 0, #call " is " QUOTE(call));
    RONDEL_DRIVER_CALLS(SYMBOL)
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(every_type_is_the_same),    TEST(every_struct_is_one_array),
        TEST(every_call_has_its_type),   TEST(every_constant_has_its_value),
        TEST(every_call_has_its_symbol), {0}};

    return suite_run("cuda.h", tests, argc, argv, false);
}
