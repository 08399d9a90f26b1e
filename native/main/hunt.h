/* The search for one waiter's jobs among tubes on any shards.
 *
 * With tubes on several shards, it asks each for its best offer and takes a turn at the best one.
 * If there is none, it waits in line on all of them, and the first jobs to arrive end the search.
 */
#pragma once

#include "main/line.h"

typedef struct Hunt Hunt;

/* Runs once, with jobs, an error or neither. Returns false if nobody is left to take the jobs. The
 * hunt is freed afterwards. */
typedef bool HuntDone(RedisModuleCtx *ctx, void *owner, Bytes haul, const char *error);

/* The first of the wish's tubes is the one that the client was routed by. */
Hunt *hunt_begin(const Wish *wish, uint64_t timeout_milliseconds, HuntDone *done, void *owner);
void hunt_cancel(RedisModuleCtx *ctx, Hunt *hunt);
/* Call when the topology has changed, or with `new_data` this server's role or its data. */
void hunt_reconsider_all(bool new_data);
void hunt_start(void);
