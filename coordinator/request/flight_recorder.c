#include "coordinator/request/flight_recorder.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#endif

/* ---- The file that asks for a record ---- */

static struct timespec time_of_request(const rondel_flight_recorder *recorder)
{
    char path[PATH_MAX];
    struct stat file;

    snprintf(path, sizeof path, "%s/request", recorder->folder);
    return stat(path, &file) == 0 ? file.st_mtim : recorder->requested;
}

bool rondel__dump_is_requested(rondel_context *context, uint64_t now_ns)
{
    rondel_flight_recorder *recorder = &context->recorder;
    struct timespec before = recorder->requested;

    if (!*recorder->folder || now_ns < recorder->check_at_ns)
        return false;
    recorder->check_at_ns = now_ns + RONDEL_SECOND;
    recorder->requested = time_of_request(recorder);
    return recorder->requested.tv_sec != before.tv_sec ||
           recorder->requested.tv_nsec != before.tv_nsec;
}

rondel_status rondel__dump_open(rondel_context *context)
{
    rondel_flight_recorder *recorder = &context->recorder;
    const char *setting = context->settings.dump_dir;
    const char *temporary = rondel__getenv("TMPDIR");

    recorder->is_default = !*setting;
    if (recorder->is_default)
        snprintf(recorder->folder, sizeof recorder->folder,
                 "%.1000s/rondel-%ld", temporary ? temporary : "/tmp",
                 (long)geteuid());
    else if (strcasecmp(setting, "off") != 0)
        snprintf(recorder->folder, sizeof recorder->folder, "%s", setting);
    if (*recorder->folder)
        recorder->requested = time_of_request(recorder);
    /* Each generation's records replace the last one's. */
    recorder->job =
        rondel__is_elastic(context) ? context->membership.job : getpid();
    return rondel__bootstrap_broadcast(&context->job.startup, &recorder->job,
                                       sizeof recorder->job);
}

/* ---- Files ---- */

static rondel_status cannot(const char *verb, const char *path)
{
    return rondel__fail(RONDEL_ERR_SYSTEM, "cannot %s %s: %s", verb, path,
                        strerror(errno));
}

/* A record holds the job's names and shapes, so only its owner may read it. An
 * existing file gets that mode too, but a device keeps its own. */
static rondel_status write_file(const char *path, const rondel_buffer *record)
{
    struct stat found;
    FILE *file;
    bool whole;
    int fd;

    if (rondel__exceeds_file_limit(record->tail)) {
        errno = EFBIG;
        return cannot("write", path);
    }
    fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0)
        return cannot("create", path);
    if (fstat(fd, &found) == 0 && S_ISREG(found.st_mode))
        fchmod(fd, 0600); /* some file systems have no modes */
    file = fdopen(fd, "w");
    if (!file) {
        close(fd);
        return cannot("create", path);
    }
    whole = fwrite(record->memory, record->tail, 1, file) == 1;
    return fclose(file) == 0 && whole ? RONDEL_OK : cannot("write", path);
}

static rondel_status make_folder(const rondel_flight_recorder *recorder)
{
    struct stat folder;

    if (mkdir(recorder->folder, 0700) != 0 && errno != EEXIST)
        return cannot("create", recorder->folder);
    if (recorder->is_default &&
        (lstat(recorder->folder, &folder) != 0 || !S_ISDIR(folder.st_mode) ||
         folder.st_uid != geteuid()))
        return rondel__fail(RONDEL_ERR_SYSTEM,
                            "%s is no folder of this user's: set "
                            "RONDEL_DUMP_DIR",
                            recorder->folder);
    return RONDEL_OK;
}

/* It writes a temporary file and renames it, so a reader never sees part of a
 * record. A failure and a request may write at the same time, so each has its
 * own suffix. */
static rondel_status write_own_file(const rondel_context *context,
                                    const rondel_buffer *record,
                                    const char *suffix)
{
    const rondel_flight_recorder *recorder = &context->recorder;
    char path[PATH_MAX / 2];
    char partial[PATH_MAX];
    rondel_status status = make_folder(recorder);

    if (status != RONDEL_OK)
        return status;
    snprintf(path, sizeof path, "%s/job-%ld-rank-%d.json", recorder->folder,
             recorder->job, context->log.rank);
    snprintf(partial, sizeof partial, "%s.%s", path, suffix);
    status = write_file(partial, record);
    if (status == RONDEL_OK && rename(partial, path) != 0)
        status = cannot("write", path);
    if (status != RONDEL_OK)
        unlink(partial);
    return status;
}

/* ---- When records are written ---- */

void rondel__dump_announce(const rondel_context *context)
{
    const rondel_flight_recorder *recorder = &context->recorder;

    if (*recorder->folder)
        rondel__log(&context->log, RONDEL_LOG_WARNING,
                    "flight records are in %s/job-%ld-rank-*.json%s",
                    recorder->folder, recorder->job,
                    context->job.placement.node_count > 1 ? " on each host"
                                                          : "");
}

static void warn_not_written(const rondel_context *context)
{
    rondel__log(&context->log, RONDEL_LOG_WARNING, "no flight record: %s",
                rondel_last_error());
}

/* The lock is kept, since the process may exit as soon as a call has failed. */
void rondel__dump_on_failure(rondel_context *context, const rondel_notice *why)
{
    bool fault = why->status != RONDEL_ERR_SHUTDOWN;
    bool announcing = fault && why->rank == context->log.rank &&
                      why->status != RONDEL_ERR_GENERATION;
    unsigned kind = fault ? RONDEL_FAULT_DUMP : RONDEL_SHUTDOWN_DUMP;
    rondel_buffer record = {0};
    rondel_status status;

    if (context->recorder.dumped >= kind || !*context->recorder.folder)
        return;
    context->recorder.dumped = kind;
    status = rondel__flight_json(context, why->text, &record);
    if (status == RONDEL_OK)
        status = write_own_file(context, &record, "failure");
    rondel__buffer_destroy(&record);
    if (announcing && status == RONDEL_OK)
        rondel__dump_announce(context);
    else if (announcing)
        warn_not_written(context);
}

rondel_status rondel__dump_now(rondel_context *context, const char *path)
{
    rondel_buffer record = {0};
    rondel_status status;

    rondel__lock(context);
    status = rondel__flight_json(context, "on request", &record);
    rondel__unlock(context);
    if (status == RONDEL_OK)
        status = path ? write_file(path, &record)
                      : write_own_file(context, &record, "request");
    rondel__buffer_destroy(&record);
    return status;
}

/* The request may have come from a peer. A touch of this host's file then
 * counts as answered too. */
void rondel__dump_on_request(rondel_context *context)
{
    rondel_flight_recorder *recorder = &context->recorder;

    if (!*recorder->folder)
        return;
    recorder->requested = time_of_request(recorder);
    if (rondel__dump_now(context, NULL) != RONDEL_OK &&
        context->job.placement.local_rank == 0)
        warn_not_written(context);
}
