/* The bits depend on no setting, no order and no floating-point mode. */
#include "test/mpi/workload.h"

#include <stdio.h>
#include <stdlib.h>

/* Every reduction, gradients that can fuse, and broadcasts in between. */
static workload create_mixture(layout l)
{
    workload w = workload_create(l);

    workload_add_every_reduction(&w, ALLREDUCE, 2, 300);
    for (size_t i = 0; i < 40; i++)
        call_add(workload_allreduce(&w, RONDEL_AVERAGE, NULL), RONDEL_FLOAT32,
                 i * i * i / 8);
    for (int i = 0; i < 10; i++)
        call_add(workload_broadcast(&w, i % job_size()), RONDEL_INT16, 777);
    return w;
}

static void run_with(workload *w, const char *path, const char *settings)
{
    char all[128];
    job j;

    snprintf(all, sizeof all, "%s %s", path, settings);
    /* The engine's thread inherits the mode of the one that starts it. */
    mode_set(w->mode);
    job_start(&j, w->group.layout, all);
    mode_set(MODE_DEFAULT);
    workload_run_shuffled(w, &j, 4);
    workload_run_shuffled(w, &j, 1);
    job_stop(&j);
}

/* Run under each of the settings, on each kind of path. */
static void sweep(mode m, const char *const *settings, size_t count)
{
    workload near = create_mixture(ONE_HOST), far = create_mixture(UNEQUAL);

    near.mode = far.mode = m;
    for (size_t i = 0; i < count; i++) {
        run_with(&near, "SHM=1", settings[i]);
        run_with(&near, "SHM=0", settings[i]);
        if (job_size() > 1)
            run_with(&far, "", settings[i]);
    }
    workload_destroy(&near);
    workload_destroy(&far);
}

static void fusion_limits(void)
{
    static const char *const settings[] = {
        "FUSION_BYTES=0",
        "FUSION_BYTES=1001 LINGER_US=0",
        "FUSION_BYTES=16K",
        "FUSION_BYTES=1G LINGER_US=100000",
    };

    sweep(MODE_DEFAULT, settings, COUNT_OF(settings));
}

static void chunk_sizes(void)
{
    static const char *const settings[] = {"CHUNK_BYTES=1K", "CHUNK_BYTES=5001",
                                           "CHUNK_BYTES=1M"};

    sweep(MODE_DEFAULT, settings, COUNT_OF(settings));
}

static void small_registries(void)
{
    static const char *const settings[] = {"REGISTRY_SLOTS=4",
                                           "REGISTRY_SLOTS=1 PORTABLE=1"};

    sweep(MODE_DEFAULT, settings, COUNT_OF(settings));
}

static bool processor_has(const char *set)
{
    rondel_engine *engine;
    rondel_status status;

    REQUIRE(setenv("RONDEL_SIMD", set, 1) == 0);
    status = rondel_init(&engine);
    REQUIRE(unsetenv("RONDEL_SIMD") == 0);
    if (status != RONDEL_OK) {
        CHECK_STATUS(status, RONDEL_ERR_SETTING);
        if (job_rank() == 0)
            printf("\n    skipping a set: %s ", rondel_last_error());
        return false;
    }
    CHECK_CONTAINS(rondel_describe(engine), set);
    CHECK_OK(rondel_shutdown(engine));
    return true;
}

/* Each rank goes through all sets, starting from a different one. */
static void vector_widths(void)
{
    static const char *const sets[] = {"generic", "avx2", "avx512", "neon"};
    char text[COUNT_OF(sets)][16];
    const char *settings[COUNT_OF(sets)];
    size_t count = 0;

    for (size_t i = 0; i < COUNT_OF(sets); i++)
        if (processor_has(sets[i]))
            snprintf(text[count++], sizeof text[0], "SIMD=%s", sets[i]);
    REQUIRE(count > 0);
    for (size_t i = 0; i < count; i++)
        settings[i] = text[(i + (size_t)job_rank()) % count];
    sweep(MODE_DEFAULT, settings, count);
}

static void floating_point_modes(void)
{
    static const char *const settings[] = {""};

    for (mode m = MODE_DEFAULT + 1; m < MODE_COUNT; m++)
        sweep(m, settings, 1);
}

int main(int argc, char **argv)
{
    const suite_test tests[] = {
        TEST(fusion_limits), TEST(chunk_sizes),          TEST(small_registries),
        TEST(vector_widths), TEST(floating_point_modes), {0},
    };

    return job_main("same bits", tests, argc, argv);
}
