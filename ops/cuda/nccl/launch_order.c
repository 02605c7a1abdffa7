#include "ops/cuda/nccl/launch_order.h"

#include <stddef.h>

#define END_OF_EPOCH INT64_MAX

void rondel__launch_stamp_merge(rondel_launch_stamp *stamp,
                                rondel_launch_stamp other)
{
    if (other.epoch > stamp->epoch)
        stamp->epoch = other.epoch;
    if (other.count > stamp->count)
        stamp->count = other.count;
}

static void set_pending(rondel_launch_order *order, rondel_turn *turn,
                        rondel_launch_stamp stamp)
{
    if (!turn->pending)
        LIST_INSERT_HEAD(&order->pending, turn, link);
    turn->pending = true;
    turn->stamp = stamp;
}

void rondel__turn_propose(rondel_launch_order *order, rondel_turn *turn)
{
    order->latest.count++;
    set_pending(order, turn, order->latest);
}

void rondel__turn_agree(rondel_launch_order *order, rondel_turn *turn,
                        rondel_launch_stamp stamp)
{
    turn->stamp = stamp;
    rondel__launch_stamp_merge(&order->latest, stamp);
}

void rondel__turn_end_epoch(rondel_launch_order *order, rondel_turn *turn,
                            int64_t epoch)
{
    set_pending(order, turn, (rondel_launch_stamp){epoch, END_OF_EPOCH});
}

static bool precedes(const rondel_turn *a, const rondel_turn *b)
{
    if (a->stamp.epoch != b->stamp.epoch)
        return a->stamp.epoch < b->stamp.epoch;
    if (a->stamp.count != b->stamp.count)
        return a->stamp.count < b->stamp.count;
    return a->key < b->key;
}

/* A stamp that is only proposed can grow, but never shrink. */
bool rondel__turn_take(rondel_launch_order *order, const rondel_turn *turn)
{
    for (const rondel_turn *other = LIST_FIRST(&order->pending); other;
         other = LIST_NEXT(other, link))
        if (precedes(other, turn))
            return false;
    if (turn->stamp.count == END_OF_EPOCH)
        rondel__launch_stamp_merge(
            &order->latest, (rondel_launch_stamp){turn->stamp.epoch + 1, 0});
    return true;
}

void rondel__turn_release(rondel_turn *turn)
{
    if (turn->pending)
        LIST_REMOVE(turn, link);
    turn->pending = false;
}
