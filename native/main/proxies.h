/* Waiting for tubes on another shard. That shard keeps a proxy in its own lines and pushes the jobs
 * here, so they arrive after one message. Jobs that nobody accepts are returned untouched. */
#pragma once

#include "main/line.h"
#include "main/shards.h"

/* The first byte of a MESSAGE_WATCH. Each continues with a ticket, which names the waiter. */
enum {
    WATCH_OFFER = 'o', /* A request with a wish. The response is an error text and an offer. */
    WATCH_JOIN = 'j',  /* A request with a wish, answered with an error text when the proxy ends. */
    WATCH_LEAVE = 'l', /* No response. */
    WATCH_DELIVER = 'd', /* A request from the proxy with a haul. A response of 1 accepts it. */
};

/* A proxy ends by itself after this long, so that a lost shard leaves none behind. */
enum { PROXY_MILLISECONDS = 30000 };

/* `wish` may be NULL. The caller frees the message. */
Buffer watch_message(int kind, uint64_t ticket, const Wish *wish);

/* Handles every kind but WATCH_DELIVER. */
void proxies_receive(RedisModuleCtx *ctx, const Sender *sender, int kind, uint64_t ticket,
                     Reader *message);
void proxies_start(void);
