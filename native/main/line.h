/* Lines of waiters for this server's tubes, served first come, first served. */
#pragma once

#include "main/tubes.h"

typedef struct {
    int db;
    Bytes tubes; /* Wire strings. */
    unsigned count;
    uint32_t least_urgent; /* The highest priority number to take. */
    Bytes worker;
    bool once; /* Leave the line after one turn, even with nothing. */
} Wish;

typedef struct Waiter Waiter;

/* Runs once, after the waiter has left the line and been freed, and takes the buffer. The haul is
 * empty if there is an error, or if `once` found nothing. */
typedef void WaiterDone(RedisModuleCtx *ctx, void *owner, Buffer haul, const char *error);

Waiter *line_join(const Wish *wish, WaiterDone *done, void *owner);
void line_leave(Waiter *waiter);
/* If the waiter has had no turn yet, makes its first the last, and returns true. */
bool line_leave_after_first_turn(Waiter *waiter);
/* Takes a waiter's turn at once, ahead of the line. For a client that cannot be blocked. */
void line_push_ahead(RedisModuleCtx *ctx, Waiter *waiter);

/* The best offer of some tubes. Returns an error reply that lasts until the next call, or NULL. */
const char *line_best_offer(RedisModuleCtx *ctx, Bytes tubes, Offer *best);

/* The best two of the offers entered so far. Starts zeroed. */
typedef struct {
    Offer best, runner_up;
} Contest;

/* Returns whether the offer is the best so far. */
bool contest_enter(Contest *contest, const Offer *offer);

/* Bytes of any other length are no offer. */
Offer offer_of(Bytes rank);
uint32_t offer_priority(const Offer *offer);
