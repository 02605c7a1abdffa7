/* The RONDEL_* environment variables. docs/settings.md describes each. */
#ifndef RONDEL_CORE_UTIL_SETTINGS_H
#define RONDEL_CORE_UTIL_SETTINGS_H

#include "core/rondel.h"
#include "core/util/log.h"
#include "core/util/util.h"

#include <stdio.h>

#define RONDEL_SETTING_TEXT_BYTES 1024

typedef enum rondel_simd {
    RONDEL_SIMD_AUTO,
    RONDEL_SIMD_GENERIC,
    RONDEL_SIMD_AVX2,
    RONDEL_SIMD_AVX512,
    RONDEL_SIMD_NEON
} rondel_simd;

/* In the order in which they are tried. */
typedef enum rondel_gpu_choice {
    RONDEL_GPU_AUTO,
    RONDEL_GPU_NCCL,
    RONDEL_GPU_IPC,
    RONDEL_GPU_STAGED
} rondel_gpu_choice;

typedef enum rondel_transport_choice {
    RONDEL_TRANSPORT_AUTO,
    RONDEL_TRANSPORT_MPI,
    RONDEL_TRANSPORT_UCX
} rondel_transport_choice;

/* Numbers, switches and choices are all uint64_t, so one table parses them. */
typedef struct rondel_settings {
    uint64_t fusion_bytes;
    uint64_t chunk_bytes; /* 0: from the cache size */
    uint64_t gpu;         /* rondel_gpu_choice */
    uint64_t gpu_buffer_bytes;
    uint64_t nccl_seconds;
    uint64_t gpu_round_once;
    uint64_t exit_on_late_error;
    uint64_t registry_slots;
    uint64_t linger_us;
    uint64_t stall_seconds;   /* 0: no reports */
    uint64_t timeout_seconds; /* 0: never */
    uint64_t start_seconds;   /* 0: never */
    uint64_t shutdown_seconds;
    uint64_t silence_seconds;
    uint64_t transport; /* rondel_transport_choice */
    uint64_t take_over; /* Only the Python package acts on it. */
    uint64_t shm;
    uint64_t portable;
    uint64_t simd;      /* rondel_simd */
    uint64_t log_level; /* rondel_log_level */
    char affinity[RONDEL_SETTING_TEXT_BYTES];
    char dump_dir[RONDEL_SETTING_TEXT_BYTES];
    char host_id[RONDEL_SETTING_TEXT_BYTES];
    char interface[RONDEL_SETTING_TEXT_BYTES];
    char mpi_library[RONDEL_SETTING_TEXT_BYTES];
    char rendezvous[RONDEL_SETTING_TEXT_BYTES];
    char timeline[RONDEL_SETTING_TEXT_BYTES];
    /* Only the rendezvous reads it. Wipe it in a copy that is sent anywhere. */
    char secret[RONDEL_SETTING_TEXT_BYTES];
} rondel_settings;

/* Convert a setting in seconds, where 0 means never. */
static inline uint64_t rondel__limit_ns(uint64_t seconds)
{
    return seconds ? seconds * RONDEL_SECOND : RONDEL_NEVER;
}

/* `given` is NULL, or a list of "NAME=value" that ends with NULL and overrides
 * the environment. On failure, the settings that could not be read hold their
 * defaults. */
rondel_status rondel__settings_read(rondel_settings *settings,
                                    const char *const *given);

/* Fail if a setting that all ranks must share differs from rank 0's. */
rondel_status rondel__settings_compare(const rondel_settings *mine,
                                       const rondel_settings *rank0);

/* Warn of each RONDEL_* variable that is no setting: most are typos. */
void rondel__settings_warn_unknown(const rondel_log *log);

/* Print the table of docs/settings.md. */
void rondel__settings_document(FILE *out);

/* Read any other variable. Returns NULL if it is unset or empty. */
const char *rondel__getenv(const char *name);

#endif
