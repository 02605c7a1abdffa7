/* Start three ranks with fork(), and connect them with no MPI and no variables:
 * ./own_launcher */
#include <rondel.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { RANKS = 3 };

/* Rank 0 has a socket to each other rank, and they have one to rank 0. */
typedef struct job {
    int rank;
    int sockets[RANKS];
} job;

static void require(bool condition, const char *message)
{
    if (!condition) {
        fprintf(stderr, "%s\n", message);
        exit(EXIT_FAILURE);
    }
}

static bool put(int fd, const void *data, size_t bytes)
{
    return send(fd, data, bytes, MSG_NOSIGNAL) == (ssize_t)bytes;
}

static bool get(int fd, void *data, size_t bytes)
{
    return recv(fd, data, bytes, MSG_WAITALL) == (ssize_t)bytes;
}

/* Rondel calls this while it starts. Any channel between the ranks will do. */
static const char *allgather(void *context, const void *mine, void *all,
                             size_t bytes)
{
    const job *self = context;
    bool ok = true;

    if (self->rank != 0) {
        ok = put(self->sockets[0], mine, bytes) &&
             get(self->sockets[0], all, RANKS * bytes);
        return ok ? NULL : "rank 0 has ended";
    }
    memcpy(all, mine, bytes);
    for (int rank = 1; ok && rank < RANKS; rank++)
        ok = get(self->sockets[rank], (char *)all + rank * bytes, bytes);
    for (int rank = 1; ok && rank < RANKS; rank++)
        ok = put(self->sockets[rank], all, RANKS * bytes);
    return ok ? NULL : "a rank has ended";
}

/* Returns in each rank. Fork before Rondel starts, never after. */
static job fork_ranks(void)
{
    job self = {0};

    for (int rank = 1; rank < RANKS; rank++) {
        int pair[2];
        pid_t child;

        require(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0, "no sockets");
        require((child = fork()) >= 0, "cannot fork");
        close(pair[child == 0]);
        self.sockets[rank] = pair[child != 0];
        if (child > 0)
            continue;
        for (int earlier = 1; earlier < rank; earlier++)
            close(self.sockets[earlier]);
        return (job){rank, {pair[0]}};
    }
    return self;
}

int main(void)
{
    job self = fork_ranks();
    const char *const settings[] = {"RONDEL_START_SECONDS=120", NULL};
    rondel_init_options options = {.size = sizeof options,
                                   .rank = self.rank,
                                   .ranks = RANKS,
                                   .allgather = allgather,
                                   .context = &self,
                                   .settings = settings};
    rondel_engine *engine;
    rondel_status status = rondel_init_with(&options, &engine);
    require(status == RONDEL_OK, rondel_last_error());

    int32_t value = 1 << self.rank;
    rondel_tensor tensor =
        rondel_tensor_of(&value, &value, RONDEL_INT32, 0, NULL);
    status = rondel_allreduce(rondel_world(engine), "value", &tensor, 1,
                              RONDEL_SUM, NULL);
    require(status == RONDEL_OK, rondel_last_error());
    printf("rank %d: %d\n", self.rank, (int)value);

    status = rondel_shutdown(engine);
    require(status == RONDEL_OK, rondel_last_error());
    for (int ending; wait(&ending) > 0;)
        require(ending == 0, "a rank has failed");
    return 0;
}
