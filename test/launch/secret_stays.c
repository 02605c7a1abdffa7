/* Rank 0 sends its settings to the other ranks, and must leave the secret out.
 * The linker passes that broadcast through this file. */
#include "core/net/bootstrap.h"
#include "core/util/settings.h"
#include "test/support/suite.h"

#include <string.h>

#define SECRET "the secret of this test's job"

static int settings_sent;

__typeof__(rondel__bootstrap_broadcast) __real_rondel__bootstrap_broadcast,
    __wrap_rondel__bootstrap_broadcast;

rondel_status __wrap_rondel__bootstrap_broadcast(const rondel_bootstrap *self,
                                                 void *data, size_t bytes)
{
    settings_sent += bytes == sizeof(rondel_settings);
    CHECK(!memmem(data, bytes, SECRET, strlen(SECRET)), "the secret is sent");
    return __real_rondel__bootstrap_broadcast(self, data, bytes);
}

static void the_secret_is_not_sent(void)
{
    const char *const settings[] = {"RONDEL_SECRET=" SECRET, NULL};
    rondel_init_options options = {sizeof options, .ranks = 1,
                                   .settings = settings};
    rondel_engine *engine;

    REQUIRE(rondel_init_with(&options, &engine) == RONDEL_OK);
    CHECK_OK(rondel_shutdown(engine));
    CU_ASSERT(settings_sent == 1);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {TEST(the_secret_is_not_sent), {0}};

    return suite_run("secret_stays", tests, argc, argv, false);
}
