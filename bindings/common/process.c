#include "bindings/common/process.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct entry {
    rondel_set set;
    struct entry *next;
    int id;
    int users; /* The list of published sets counts as one. */
    int ranks[];
} entry;

/* The lock guards all fields, and is never held across a call to the engine. */
static struct {
    pthread_mutex_t lock;
    pthread_cond_t all_freed;
    entry *published; /* The global set comes first. */
    int unfreed;
    uint64_t serials;
    /* These two are read after a fork, without the lock. */
    atomic_bool bound; /* An engine is open, or MPI has been started. */
    bool forked;
    atomic_bool refuses_calls; /* This needs no lock. */
} process = {.lock = PTHREAD_MUTEX_INITIALIZER,
             .all_freed = PTHREAD_COND_INITIALIZER};

/* Return the link to the set with this id, or the link that ends the list. */
static entry **find(int id)
{
    entry **link = &process.published;

    while (*link && (*link)->id != id)
        link = &(*link)->next;
    return link;
}

const rondel_set *rondel_set_acquire(int id, const char **why)
{
    entry *found;

    /* Another thread of the parent may have held the lock. */
    if (process.forked) {
        *why = "this process was forked from a rank, and cannot communicate: "
               "only the process that called init() can";
        return NULL;
    }
    pthread_mutex_lock(&process.lock);
    found = *find(id);
    if (found)
        found->users++;
    else if (process.published)
        *why = "the process set has not been added, or has been removed";
    else
        *why = "Rondel has not been initialized: call init() first";
    pthread_mutex_unlock(&process.lock);
    return found ? &found->set : NULL;
}

static void destroy(entry *unused)
{
    if (unused->id != RONDEL_GLOBAL_SET)
        rondel_group_free(unused->set.group);
    free(unused);
    pthread_mutex_lock(&process.lock);
    if (--process.unfreed == 0)
        pthread_cond_broadcast(&process.all_freed);
    pthread_mutex_unlock(&process.lock);
}

void rondel_set_release(const rondel_set *set)
{
    entry *held = (entry *)set;
    bool last;

    if (!set || process.forked)
        return;
    pthread_mutex_lock(&process.lock);
    last = --held->users == 0;
    pthread_mutex_unlock(&process.lock);
    if (last)
        destroy(held);
}

static int compare_ranks(const void *one, const void *other)
{
    int a = *(const int *)one;
    int b = *(const int *)other;

    return (a > b) - (a < b);
}

int rondel_set_member(const rondel_set *set, int world_rank)
{
    const int *found = bsearch(&world_rank, set->ranks, (size_t)set->size,
                               sizeof world_rank, compare_ranks);

    return found ? (int)(found - set->ranks) : -1;
}

rondel_op rondel_op_of_constant(long constant)
{
    /* These are Horovod's numbers. */
    static const rondel_op ops[] = {
        [0] = RONDEL_AVERAGE,       [1] = RONDEL_SUM, [2] = RONDEL_ADASUM,
        [3] = RONDEL_MIN,           [4] = RONDEL_MAX, [5] = RONDEL_PRODUCT,
        [6] = RONDEL_AVERAGE_ACTIVE};

    return (size_t)constant < sizeof ops / sizeof *ops ? ops[constant] : 0;
}

/* If `ranks` is NULL, the set has all ranks of the world. */
static rondel_status publish(int id, rondel_engine *engine, const int *ranks,
                             int size, rondel_group *group)
{
    entry *added = malloc(sizeof *added + (size_t)size * sizeof(int));

    if (!added)
        return RONDEL_ERR_NOMEM;
    *added = (entry){
        .set = {engine, group, rondel_rank(group), size}, .id = id, .users = 1};
    added->set.ranks = added->ranks;
    for (int i = 0; i < size; i++)
        added->ranks[i] = ranks ? ranks[i] : i;
    pthread_mutex_lock(&process.lock);
    added->set.serial = ++process.serials;
    *find(id) = added;
    process.unfreed++;
    pthread_mutex_unlock(&process.lock);
    return RONDEL_OK;
}

rondel_status rondel_set_add(int id, const int *ranks, int size,
                             rondel_group *group)
{
    return publish(id, process.published->set.engine, ranks, size, group);
}

void rondel_set_remove(int id)
{
    entry **link;
    entry *removed;

    pthread_mutex_lock(&process.lock);
    link = find(id);
    removed = *link;
    if (removed)
        *link = removed->next;
    pthread_mutex_unlock(&process.lock);
    if (removed)
        rondel_set_release(&removed->set);
}

static void mark_forked(void)
{
    process.forked = process.bound;
}

bool rondel_process_forked(void)
{
    return process.forked;
}

void rondel_process_refuse_calls(bool refuses)
{
    process.refuses_calls = refuses;
}

const char *rondel_process_refusal(void)
{
    if (!process.refuses_calls)
        return NULL;
    return "not all ranks of the elastic job have its state yet, so the others "
           "will not join a call before elastic.run() or in a reset callback: "
           "move the call into the function that run() decorates";
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, mark_forked);
}

rondel_status rondel_process_open(rondel_engine *engine)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    rondel_group *world = rondel_world(engine);

    pthread_once(&once, watch_forks);
    process.bound = true;
    return publish(RONDEL_GLOBAL_SET, engine, NULL, rondel_size(world), world);
}

static bool mpi_is_running(void)
{
    rondel_launch_info launch = {.size = sizeof launch};

    return rondel_launch_read(&launch) != RONDEL_OK || launch.mpi_is_running;
}

rondel_status rondel_process_close(void)
{
    rondel_engine *engine;
    rondel_status status;
    bool stays_bound;
    entry *next;

    pthread_mutex_lock(&process.lock);
    next = process.published;
    process.published = NULL;
    pthread_mutex_unlock(&process.lock);
    if (!next)
        return RONDEL_OK;

    /* This ends the borrowers' calls. Shutting down repeats its status. */
    engine = next->set.engine;
    rondel_stop(engine);
    while (next) {
        entry *withdrawn = next;

        next = withdrawn->next;
        rondel_set_release(&withdrawn->set);
    }
    pthread_mutex_lock(&process.lock);
    while (process.unfreed > 0)
        pthread_cond_wait(&process.all_freed, &process.lock);
    pthread_mutex_unlock(&process.lock);
    stays_bound = mpi_is_running();
    status = rondel_shutdown(engine);
    process.bound = stays_bound;
    return status;
}
