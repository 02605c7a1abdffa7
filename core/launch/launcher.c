#include "core/launch/launcher.h"

#include "core/launch/tf_config.h"
#include "core/util/settings.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The variables that a launcher sets in each process. */
typedef struct variables {
    const char *name;
    const char *rank, *size;
    const char *local_rank, *local_size; /* NULL if it has none */
} variables;

static const variables launchers[] = {
    [RONDEL_LAUNCHER_TORCHRUN] = {"torchrun", "RANK", "WORLD_SIZE",
                                  "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    [RONDEL_LAUNCHER_OPEN_MPI] = {"Open MPI's launcher", "OMPI_COMM_WORLD_RANK",
                                  "OMPI_COMM_WORLD_SIZE",
                                  "OMPI_COMM_WORLD_LOCAL_RANK",
                                  "OMPI_COMM_WORLD_LOCAL_SIZE"},
    [RONDEL_LAUNCHER_PMI] = {"a launcher that speaks PMI", "PMI_RANK",
                             "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
    [RONDEL_LAUNCHER_SRUN] = {"srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS",
                              "SLURM_LOCALID", NULL},
    [RONDEL_LAUNCHER_BY_HAND] = {"a launcher that is not MPI's", "RANK",
                                 "WORLD_SIZE", "LOCAL_RANK",
                                 "LOCAL_WORLD_SIZE"},
    [RONDEL_LAUNCHER_INDEXED_JOB] = {"an indexed Job", "JOB_COMPLETION_INDEX",
                                     "WORLD_SIZE", NULL, NULL},
    [RONDEL_LAUNCHER_TRAIN_JOB] = {"a TrainJob", "PET_NODE_RANK", "PET_NNODES",
                                   NULL, NULL},
};

static bool is_set(const char *variable)
{
    return rondel__getenv(variable) != NULL;
}

int rondel__launch_number(const char *variable)
{
    const char *text = variable ? rondel__getenv(variable) : NULL;
    char *end;
    long number;

    if (!text || !isdigit((unsigned char)*text))
        return -1;
    number = strtol(text, &end, 10);
    return *end || number > INT_MAX ? -1 : (int)number;
}

/* The name before the parent may hold any character. */
long rondel__parent_of(long pid)
{
    char path[64], line[256] = "";
    const char *name_end;
    FILE *file;

    snprintf(path, sizeof path, "/proc/%ld/stat", pid);
    if (!(file = fopen(path, "re")))
        return 0;
    line[fread(line, 1, sizeof line - 1, file)] = '\0';
    fclose(file);
    name_end = strrchr(line, ')');
    return name_end && strlen(name_end) > 4 ? strtol(name_end + 4, NULL, 10)
                                            : 0;
}

/* ---- Which launcher ---- */

static bool is_present(rondel_launcher launcher)
{
    return is_set(launchers[launcher].rank) && is_set(launchers[launcher].size);
}

static int size_of(rondel_launcher launcher)
{
    return rondel__launch_number(launchers[launcher].size);
}

/* An image may come with a WORLD_SIZE of 1, which says nothing. */
static bool has_several(rondel_launcher launcher)
{
    return is_present(launcher) && size_of(launcher) != 1;
}

static bool has_mpi_server(void)
{
    return is_set("PMIX_RANK") || is_set("PMI_RANK") || is_set("PMI_PORT") ||
           is_set("OMPI_COMM_WORLD_RANK") || is_set("ALPS_APP_PE");
}

/* A notebook's kernel has left the task's terminal, and a container may hide
 * the task. */
static bool task_has_terminal(int task)
{
    static const char terminals[] = "/dev/pts/";
    char link[64], target[sizeof terminals] = "";
    int fd = open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);

    if (fd >= 0)
        return close(fd) == 0;
    snprintf(link, sizeof link, "/proc/%d/fd/0", task);
    return readlink(link, target, sizeof target - 1) > 0 &&
           strcmp(target, terminals) == 0;
}

/* Of "srun --pty bash", only task 0 is in use. A step that is started from that
 * shell inherits the variable, but not the terminal. */
static bool is_in_srun_shell(void)
{
    int task = rondel__launch_number("SLURM_TASK_PID");

    return is_set("SLURM_PTY_PORT") &&
           rondel__launch_number("SLURM_PROCID") == 0 && task != getpid() &&
           task_has_terminal(task);
}

/* A batch script is one process, and has no SLURM_STEP_NUM_TASKS. */
static bool srun_has_several(void)
{
    return has_several(RONDEL_LAUNCHER_SRUN) && !is_in_srun_shell();
}

/* Below srun, RANK and WORLD_SIZE may come from a launcher that each task runs,
 * or be left over from the batch script. All tasks must decide alike, so the
 * ranks play no part. */
static bool rank_overrides_srun(void)
{
    return has_several(RONDEL_LAUNCHER_BY_HAND) &&
           size_of(RONDEL_LAUNCHER_BY_HAND) != size_of(RONDEL_LAUNCHER_SRUN) &&
           (is_set("LOCAL_RANK") || !has_mpi_server());
}

/* Half of the pair mostly counts only beside another sign of a launcher: a
 * batch script may export WORLD_SIZE, and RANK has other meanings. */
static bool has_half_of_a_place(void)
{
    if (is_set("WORLD_SIZE"))
        return size_of(RONDEL_LAUNCHER_BY_HAND) > 1
                   ? is_set("LOCAL_RANK") || is_set("RONDEL_RENDEZVOUS")
                   : rondel__launch_number("RANK") > 0;
    return rondel__launch_number("RANK") > 0 &&
           (is_set("MASTER_ADDR") || is_set("RONDEL_RENDEZVOUS"));
}

static rondel_launcher choose_mpirun(void)
{
    if (is_present(RONDEL_LAUNCHER_OPEN_MPI))
        return RONDEL_LAUNCHER_OPEN_MPI;
    /* srun --mpi=pmi2 sets these too, but not Hydra's own. */
    if (is_present(RONDEL_LAUNCHER_PMI) &&
        (is_set("MPI_LOCALNRANKS") || !is_present(RONDEL_LAUNCHER_SRUN)))
        return RONDEL_LAUNCHER_PMI;
    return RONDEL_LAUNCHER_NONE;
}

/* The workers of torchrun all inherit one MPI rank. A wrapper that only repeats
 * MPI's numbers in torchrun's variables has no agent. */
static bool torchrun_has_started_it(void)
{
    if (!is_set("TORCHELASTIC_RUN_ID") || !is_present(RONDEL_LAUNCHER_TORCHRUN))
        return false;
    return !has_mpi_server() || (has_several(RONDEL_LAUNCHER_TORCHRUN) &&
                                 is_set("TORCHELASTIC_USE_AGENT_STORE"));
}

/* Launchers nest, and the innermost counts. mpirun starts its daemons with
 * srun, and under it RANK and WORLD_SIZE may be stale. */
static rondel_launcher choose(void)
{
    if (torchrun_has_started_it())
        return RONDEL_LAUNCHER_TORCHRUN;
    if (choose_mpirun() != RONDEL_LAUNCHER_NONE)
        return choose_mpirun();
    if (is_present(RONDEL_LAUNCHER_BY_HAND) && is_set("RONDEL_RENDEZVOUS"))
        return RONDEL_LAUNCHER_BY_HAND;
    if (srun_has_several())
        return rank_overrides_srun() ? RONDEL_LAUNCHER_BY_HAND
                                     : RONDEL_LAUNCHER_SRUN;
    if (has_mpi_server() && !is_present(RONDEL_LAUNCHER_SRUN))
        return RONDEL_LAUNCHER_NONE;
    if (has_several(RONDEL_LAUNCHER_BY_HAND))
        return RONDEL_LAUNCHER_BY_HAND;
    if (has_several(RONDEL_LAUNCHER_INDEXED_JOB) && !is_set("LOCAL_RANK"))
        return RONDEL_LAUNCHER_INDEXED_JOB;
    if (has_half_of_a_place())
        return RONDEL_LAUNCHER_BY_HAND;
    if (has_several(RONDEL_LAUNCHER_TRAIN_JOB))
        return RONDEL_LAUNCHER_TRAIN_JOB;
    if (is_set("TF_CONFIG") && !has_mpi_server())
        return RONDEL_LAUNCHER_TF_JOB;
    return RONDEL_LAUNCHER_NONE;
}

/* ---- Its numbers ---- */

static const char *text_of(const char *variable)
{
    return is_set(variable) ? rondel__getenv(variable) : "unset";
}

static void read_variables(rondel_launch *launch)
{
    const variables *names = &launchers[launch->launcher];
    int rank = rondel__launch_number(names->rank);
    int size = rondel__launch_number(names->size);
    int local_rank = rondel__launch_number(names->local_rank);
    int local_size = rondel__launch_number(names->local_size);

    launch->name = names->name;
    launch->size_variable = names->size;
    if (rank < 0 || rank >= size) {
        snprintf(launch->fault, sizeof launch->fault,
                 "%s is %.40s and %s is %.40s, but they must be whole numbers, "
                 "with the rank below the size",
                 names->rank, text_of(names->rank), names->size,
                 text_of(names->size));
        return;
    }
    launch->rank = rank;
    launch->size = size;
    launch->local_rank = local_rank < 0 ? 0 : local_rank;
    launch->local_size = local_size < 0 ? 0 : local_size;
    if (launch->launcher == RONDEL_LAUNCHER_SRUN &&
        rondel__launch_number("SLURM_STEP_NUM_NODES") == 1)
        launch->local_size = size;
}

static void read_tf_config(rondel_launch *launch)
{
    rondel_tf_config config;
    const char *fault =
        rondel__tf_config_parse(rondel__getenv("TF_CONFIG"), &config);

    if (fault) {
        snprintf(launch->fault, sizeof launch->fault, "TF_CONFIG %s", fault);
    } else if (config.size > 1) {
        launch->name = "a TFJob";
        launch->size_variable = "the workers of TF_CONFIG";
        launch->rank = config.rank;
        launch->size = config.size;
    }
}

static bool may_be_mpi(rondel_launcher launcher)
{
    return launcher == RONDEL_LAUNCHER_NONE ||
           launcher == RONDEL_LAUNCHER_OPEN_MPI ||
           launcher == RONDEL_LAUNCHER_PMI || launcher == RONDEL_LAUNCHER_SRUN;
}

rondel_launch rondel__launch_find(void)
{
    rondel_launch launch = {.name = "", .size_variable = "", .size = 1};

    if (is_set(RONDEL_SUPERVISOR_VARIABLE)) {
        launch.kind = RONDEL_LAUNCH_ELASTIC;
        launch.name = "an elastic job's supervisor";
        return launch;
    }
    launch.launcher = choose();
    if (launch.launcher == RONDEL_LAUNCHER_TF_JOB)
        read_tf_config(&launch);
    else if (launch.launcher != RONDEL_LAUNCHER_NONE)
        read_variables(&launch);

    if (may_be_mpi(launch.launcher) && has_mpi_server() && !*launch.fault)
        launch.kind = RONDEL_LAUNCH_MPI;
    else if (launch.size > 1 || *launch.fault)
        launch.kind = RONDEL_LAUNCH_OTHER;
    return launch;
}

/* A job of the launcher's size is the launcher's job, in whatever order. The
 * ranks play no part, since all must decide alike. */
rondel_launch rondel__launch_renumber(rondel_launch found, int rank, int size)
{
    if (found.size != size || found.kind != RONDEL_LAUNCH_OTHER || *found.fault)
        found = (rondel_launch){.kind = RONDEL_LAUNCH_OTHER,
                                .name = "the program",
                                .size_variable = "ranks",
                                .size = size};
    found.rank = rank;
    return found;
}

rondel_status rondel__launch_refuse(const rondel_launch *launch)
{
    return rondel__fail(RONDEL_ERR_SETTING,
                        "this process seems to be one of several, but has no "
                        "place among them: %s. If it is meant to run alone, "
                        "start it with \"rondel run -n 1 COMMAND\"",
                        launch->fault);
}
