/*
 * The two ways to make a call: block until it completes, or start it and return
 * a request. rondel.h says what they return.
 */
#ifndef RONDEL_COORDINATOR_API_SUBMIT_H
#define RONDEL_COORDINATOR_API_SUBMIT_H

#include "coordinator/call/arguments.h"

rondel_status rondel__call_run(rondel_group *group,
                               const rondel_arguments *arguments);
rondel_status rondel__call_start(rondel_group *group,
                                 const rondel_arguments *arguments,
                                 rondel_request **request);

#endif
