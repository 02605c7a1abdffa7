/* Making and starting a plan. call/plan.c has what needs no group. */
#include "coordinator/call/plan.h"

#include "coordinator/api/engine.h"

static rondel_status no_plan(void)
{
    return rondel__fail(RONDEL_ERR_INVALID, "the plan is NULL");
}

rondel_status rondel_plan_create(rondel_group *group, const char *name,
                                 const rondel_plan_call *calls,
                                 size_t call_count, rondel_plan **plan)
{
    if (!plan)
        return rondel__fail(RONDEL_ERR_INVALID,
                            "the pointer for the plan is NULL");
    *plan = NULL;
    if (!group)
        return rondel__fail(RONDEL_ERR_INVALID, "the group is NULL");
    return rondel__plan_create(group, group->queue.caller.size, name, calls,
                               call_count, plan);
}

rondel_status rondel_plan_run(rondel_plan *plan)
{
    return plan ? rondel__call_run(plan->group, &plan->start) : no_plan();
}

rondel_status rondel_plan_start(rondel_plan *plan, rondel_request **request)
{
    if (plan)
        return rondel__call_start(plan->group, &plan->start, request);
    if (request)
        *request = NULL;
    return no_plan();
}
