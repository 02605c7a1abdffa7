/*
 * Launches an ordered call *early*: from its caller, before the ranks have
 * compared it. The negotiation follows, and its batch is then only retired.
 *
 * Each rank chooses by itself whether to launch early, so that must not change
 * the order of its launches. Therefore a call goes early only if all of the
 * rank's earlier device calls have been launched. And later device collectives
 * that are not ordered, which could overtake it on the peers, are not reported
 * until it has had its turn.
 */
#ifndef RONDEL_COORDINATOR_RUN_EARLY_LAUNCH_H
#define RONDEL_COORDINATOR_RUN_EARLY_LAUNCH_H

#include "coordinator/request/queue.h"

/* These three take an ordered call through its submission. The first needs no
 * lock, and sets `launches_early` if the GPU path allows it. The second needs
 * the lock, and clears that unless the queue allows it too. Either refuses a
 * call that a graph is capturing, if it cannot go early. */
void rondel__early_check(rondel_call *call, const rondel_caller *caller);
void rondel__early_admit(rondel_call *call, const rondel_queue *queue);

/* Call this with the lock that was held for the admission. It releases that
 * during the launch. After a failure, abort the group. */
rondel_status rondel__early_launch(rondel_request *request);

/* For the progress owner, without the lock, once the GPU path has been aborted.
 * Completes the failed requests of the list whose kernels have ended. */
void rondel__early_end_cancelled(struct rondel_requests *cancelled);

#endif
