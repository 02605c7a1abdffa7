/* Runs a table of CUnit tests. One that takes too long fails the program. */
#ifndef RONDEL_TEST_SUITE_H
#define RONDEL_TEST_SUITE_H

#include "core/rondel.h"

#include <CUnit/CUnit.h>
#include <stdbool.h>

typedef struct suite_test {
    const char *name;
    void (*run)(void);
} suite_test;

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define TEST(function) ((suite_test){#function, function})

/* The table ends with {0}. Arguments, if any, name the tests to run. Returns
 * the exit status. With `quiet`, only failures are printed. */
int suite_run(const char *name, const suite_test *tests, int argc, char **argv,
              bool quiet);

/* Have suite_run() pass each test to `wrapper`, which runs it. */
void suite_wrap(void (*wrapper)(void (*test)(void)));

/* Restart the running test's hang limit, as a test of many long cases must. */
void suite_reset_clock(void);

/* Whether TEST_SLOW asks for the long form of each test. */
bool suite_is_slow(void);

/* Assertions that print what they saw. Unlike CUnit's own they are safe from
 * any thread. Each yields whether it held. */
#define CHECK(condition, ...)                                                  \
    suite_check((condition), __FILE__, __LINE__, __VA_ARGS__)
#define CHECK_STATUS(call, expected)                                           \
    suite_check_status((call), (expected), __FILE__, __LINE__)
#define CHECK_OK(call) CHECK_STATUS(call, RONDEL_OK)
#define CHECK_CONTAINS(text, part)                                             \
    suite_check_contains((text), (part), __FILE__, __LINE__)

/* Ends the program if the condition fails: the test cannot go on. */
#define REQUIRE(condition)                                                     \
    ((condition) ? (void)0 : suite_die(#condition, __FILE__, __LINE__))

bool suite_check(bool held, const char *file, unsigned line, const char *format,
                 ...) __attribute__((format(printf, 4, 5)));
bool suite_check_status(rondel_status status, rondel_status expected,
                        const char *file, unsigned line);
bool suite_check_contains(const char *text, const char *part, const char *file,
                          unsigned line);
_Noreturn void suite_die(const char *condition, const char *file,
                         unsigned line);

#endif
