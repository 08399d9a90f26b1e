/* The threads that run built-in steps. Nothing in this folder calls Redis or takes its lock. */
#pragma once

#include <stdbool.h>

#include "base/mailbox.h"

/* The first member of whatever is posted. */
typedef struct PoolJob {
    Letter letter;
    void (*run)(struct PoolJob *job);
} PoolJob;

/* Threads start when there is work for them, and spare ones end. */
void pool_resize(long long threads);
/* If no thread can be started, the job runs here and now. */
void pool_post(PoolJob *job);
