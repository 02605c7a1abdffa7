#include "test/support/suite.h"

#include "test/support/mpi_copies.h"

#include <CUnit/Basic.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEFAULT_SECONDS = 180, MOST_PRINTED = 20 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char stuck_message[256];
static const suite_test *table;
static void (*wrap)(void (*test)(void));

static void on_alarm(int signal)
{
    ssize_t ignored =
        write(STDERR_FILENO, stuck_message, strlen(stuck_message));

    (void)signal;
    (void)ignored;
    _exit(EXIT_FAILURE);
}

void suite_reset_clock(void)
{
    const char *setting = getenv("TEST_SECONDS");
    unsigned seconds =
        setting ? (unsigned)strtoul(setting, NULL, 10) : DEFAULT_SECONDS;

    snprintf(stuck_message, sizeof stuck_message,
             "FAILED: %s is stuck after %u s\n", CU_get_current_test()->pName,
             seconds);
    signal(SIGALRM, on_alarm);
    alarm(seconds);
}

static bool is_selected(const char *name, int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], name) == 0)
            return true;
    return argc < 2;
}

void suite_wrap(void (*wrapper)(void (*test)(void)))
{
    wrap = wrapper;
}

static void run_wrapped(void)
{
    const suite_test *test = table;

    while (strcmp(test->name, CU_get_current_test()->pName) != 0)
        test++;
    wrap(test->run);
}

int suite_run(const char *name, const suite_test *tests, int argc, char **argv,
              bool quiet)
{
    CU_pSuite suite;
    bool passed;

    REQUIRE(CU_initialize_registry() == CUE_SUCCESS);
    suite = CU_add_suite_with_setup_and_teardown(name, NULL, NULL,
                                                 suite_reset_clock, NULL);
    REQUIRE(suite != NULL);
    for (table = tests; tests->name; tests++)
        if (is_selected(tests->name, argc, argv))
            REQUIRE(CU_add_test(suite, tests->name,
                                wrap ? run_wrapped : tests->run) != NULL);
    REQUIRE(suite->uiNumberOfTests > 0);
    REQUIRE(argc < 2 || suite->uiNumberOfTests == (unsigned)argc - 1);

    CU_basic_set_mode(quiet ? CU_BRM_SILENT : CU_BRM_VERBOSE);
    CU_basic_run_tests();
    passed = CU_get_number_of_failures() == 0;
    if (quiet && !passed)
        CU_basic_show_failures(CU_get_failure_list());
    CU_cleanup_registry();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

bool suite_is_slow(void)
{
    const char *setting = getenv("TEST_SLOW");

    return setting && strcmp(setting, "1") == 0;
}

bool suite_check(bool held, const char *file, unsigned line, const char *format,
                 ...)
{
    char text[2048] = "";
    va_list args;

    va_start(args, format);
    if (!held)
        vsnprintf(text, sizeof text, format, args);
    va_end(args);

    pthread_mutex_lock(&lock);
    if (held || CU_get_number_of_failures() < MOST_PRINTED) {
        CU_assertImplementation(held, line, text, file, "", CU_FALSE);
        /* At once, in case the failure leaves the program stuck. */
        if (!held)
            fprintf(stderr, "%s:%u: %s\n", file, line, text);
    }
    pthread_mutex_unlock(&lock);
    return held;
}

bool suite_check_status(rondel_status status, rondel_status expected,
                        const char *file, unsigned line)
{
    return suite_check(status == expected, file, line,
                       "expected \"%s\", got \"%s\": %s",
                       rondel_status_string(expected),
                       rondel_status_string(status), rondel_last_error());
}

bool suite_check_contains(const char *text, const char *part, const char *file,
                          unsigned line)
{
    return suite_check(strstr(text, part) != NULL, file, line,
                       "\"%s\" is not in \"%s\"", part, text);
}

void suite_die(const char *condition, const char *file, unsigned line)
{
    fprintf(stderr, "%s:%u: FAILED: %s (last error: %s)\n", file, line,
            condition, rondel_last_error());
    _exit(EXIT_FAILURE);
}
