#include "ops/adasum/host.h"

#include "core/util/status.h"
#include "ops/adasum/schedule.h"
#include "ops/cpu/fpmode.h"

#include <stdlib.h>
#include <string.h>

/* The other back end overlaps the steps of a window's chunks. */
enum { WINDOW_CHUNKS = 4 };

typedef struct host_adasum {
    const rondel_isa *isa;
    rondel_host_collective host;
    rondel_adasum schedule;
    char *own, *other;        /* NULL until the first batch */
    rondel_adasum_dots *dots; /* by piece */
    uint8_t is_member[];
} host_adasum;

/* ---- Steps ---- */

static char *at(const rondel_adasum *schedule, char *buffer, size_t offset)
{
    return buffer + rondel__adasum_bytes(schedule, offset);
}

static rondel_kernel copier(const rondel_adasum *schedule, double scale)
{
    const host_adasum *self = schedule->owner;
    const rondel_reduction *given = &schedule->batch->reduction;
    rondel_reduction reduction = {given->dtype, RONDEL_SUM, given->compression,
                                  scale,        scale,      0};
    rondel_kernel kernel;

    rondel__kernel_prepare(&kernel, self->isa, &reduction, 1);
    return kernel;
}

static void load(rondel_adasum *schedule, bool from_outputs, double scale)
{
    host_adasum *self = schedule->owner;
    rondel_kernel kernel = copier(schedule, scale);

    for (size_t i = 0; i < schedule->piece_count; i++) {
        const rondel_adasum_piece *piece = &schedule->pieces[i];
        char *to = at(schedule, self->own, piece->offset);
        size_t zeros = rondel__adasum_padded(piece->count) - piece->count;

        rondel__kernel_pack(
            &kernel, to,
            (const void *)rondel__adasum_address(schedule, piece, from_outputs),
            piece->count);
        memset(at(schedule, to, piece->count), 0,
               rondel__adasum_bytes(schedule, zeros));
    }
}

static void store(rondel_adasum *schedule, double scale)
{
    host_adasum *self = schedule->owner;
    rondel_kernel kernel = copier(schedule, scale);

    for (size_t i = 0; i < schedule->piece_count; i++) {
        const rondel_adasum_piece *piece = &schedule->pieces[i];

        rondel__kernel_unpack(
            &kernel, (void *)rondel__adasum_address(schedule, piece, true),
            at(schedule, self->own, piece->offset), piece->count);
    }
}

static void scale_own(rondel_adasum *schedule, double scale)
{
    host_adasum *self = schedule->owner;
    rondel_reduction reduction = {schedule->dtype, RONDEL_SUM,
                                  .prescale = scale, .postscale = 1};
    const void *source = self->own;
    rondel_kernel kernel;

    rondel__kernel_prepare(&kernel, self->isa, &reduction, 1);
    rondel__kernel_reduce(&kernel, self->own, NULL, &source, schedule->count);
}

static rondel_progress move(rondel_adasum *schedule)
{
    host_adasum *self = schedule->owner;

    return rondel__adasum_move_on_host(schedule, self->own, self->other);
}

static void dot(rondel_adasum *schedule)
{
    host_adasum *self = schedule->owner;

    for (size_t i = 0; i < schedule->piece_count; i++) {
        const rondel_adasum_piece *piece = &schedule->pieces[i];

        if (piece->start == 0)
            self->dots[i] = (rondel_adasum_dots){0};
        rondel__kernel_adasum_dot(self->isa, schedule->dtype, &self->dots[i],
                                  at(schedule, self->own, piece->offset),
                                  at(schedule, self->other, piece->offset),
                                  rondel__adasum_padded(piece->count));
    }
}

static void combine(rondel_adasum *schedule)
{
    host_adasum *self = schedule->owner;

    for (size_t i = 0; i < schedule->piece_count; i++) {
        const rondel_adasum_piece *piece = &schedule->pieces[i];

        rondel__kernel_adasum_combine(self->isa, schedule->dtype,
                                      &self->dots[i],
                                      at(schedule, self->own, piece->offset),
                                      at(schedule, self->other, piece->offset),
                                      rondel__adasum_padded(piece->count));
    }
}

static const rondel_adasum_steps steps = {load, store, scale_own,
                                          move, dot,   combine};

/* ---- The back end ---- */

static void adasum_start(void *context, const rondel_batch *batch)
{
    rondel__adasum_start(&((host_adasum *)context)->schedule, batch);
}

static bool allocate(host_adasum *self)
{
    size_t bytes = self->schedule.window_bytes;

    self->own =
        aligned_alloc(RONDEL_LINE_BYTES,
                      2 * bytes + RONDEL_ADASUM_PIECES * sizeof *self->dots);
    if (!self->own)
        return false;
    self->other = self->own + bytes;
    self->dots = (void *)(self->other + bytes);
    return true;
}

static rondel_progress adasum_poll(void *context, rondel_status *status)
{
    host_adasum *self = context;
    rondel_progress progress;
    rondel_fpmode mode;

    *status =
        self->own || allocate(self) ? RONDEL_OK : rondel__no_memory("Adasum");
    if (*status != RONDEL_OK)
        return RONDEL_BROKEN;
    rondel__fpmode_enter(&mode);
    progress = rondel__adasum_poll(&self->schedule, status);
    rondel__fpmode_leave(&mode);
    return progress;
}

static void adasum_cancel(void *context)
{
    rondel__host_collective_cancel(&((host_adasum *)context)->host);
}

static void adasum_close(void *context)
{
    host_adasum *self = context;

    rondel__host_collective_destroy(&self->host);
    free(self->own);
    free(self);
}

rondel_status rondel__adasum_open(const rondel_backend_context *ctx,
                                  const rondel_backend_instance *mover,
                                  rondel_backend_instance *out)
{
    static const rondel_backend backend = {.name = "adasum",
                                           .start = adasum_start,
                                           .poll = adasum_poll,
                                           .cancel = adasum_cancel,
                                           .close = adasum_close};
    int size = ctx->placement->size;
    host_adasum *self = calloc(1, sizeof *self + (size_t)size);

    if (!self)
        return rondel__no_memory("Adasum");
    if (!rondel__host_collective_init(&self->host, mover, size)) {
        adasum_close(self);
        return rondel__no_memory("Adasum");
    }
    self->isa = ctx->isa;
    self->schedule =
        (rondel_adasum){.steps = &steps,
                        .owner = self,
                        .host = &self->host,
                        .rank = ctx->placement->rank,
                        .window_bytes = rondel__adasum_window_bytes(
                            WINDOW_CHUNKS * ctx->chunk_bytes),
                        .is_member = self->is_member};
    *out = (rondel_backend_instance){&backend, self};
    return RONDEL_OK;
}
