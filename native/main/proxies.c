#include "main/proxies.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "generated.h"
#include "main/haul.h"
#include "main/settings.h"
#include "main/text.h"

enum { LEAST_DELIVERY_MILLISECONDS = 100 };
enum { MOST_TUBE_BYTES = (SPEC_MAX_WATCHED + 1) * (SPEC_MAX_TUBE_NAME + 4) };

typedef struct {
    ShardId shard;
    uint64_t ticket;
} __attribute__((packed)) ProxyKey;

typedef struct {
    ProxyKey key;
    Sender sender;
    Waiter *waiter;
    Task expiry;
} Proxy;

typedef struct {
    ShardId to;
    int db;
    Buffer haul;
} Delivery;

typedef struct {
    Task task;
    Sender sender;
    Buffer tubes;
} Inquiry;

static RedisModuleDict *proxies;

void proxies_start(void) {
    proxies = RedisModule_CreateDict(NULL);
}

Buffer watch_message(int kind, uint64_t ticket, const Wish *wish) {
    Buffer message = {0};
    wire_put_uint(&message, kind, 1);
    wire_put_uint(&message, ticket, 8);
    if (!wish) return message;
    wire_put_uint(&message, wish->db, 4);
    wire_put_string(&message, wish->tubes);
    wire_put_uint(&message, wish->count, 2);
    wire_put_uint(&message, wish->least_urgent, 4);
    wire_put_string(&message, wish->worker);
    wire_put_uint(&message, wish->once, 1);
    return message;
}

static bool read_wish(RedisModuleCtx *ctx, Reader *message, Wish *wish) {
    wish->db = (int)wire_get_uint(message, 4);
    wish->tubes = wire_get_string(message);
    wish->count = wire_get_uint(message, 2);
    wish->least_urgent = wire_get_uint(message, 4);
    wish->worker = wire_get_string(message);
    wish->once = wire_get_uint(message, 1);
    size_t tubes = wish->tubes.length <= MOST_TUBE_BYTES ? wire_count_strings(wish->tubes) : 0;
    return !message->failed && tubes > 0 && tubes <= SPEC_MAX_WATCHED + 1 && wish->count > 0 &&
           wish->count <= SPEC_MAX_BATCH && wish->worker.length <= SPEC_MAX_LABEL &&
           RedisModule_SelectDb(ctx, wish->db) == REDISMODULE_OK;
}

static void respond(RedisModuleCtx *ctx, const Sender *sender, const char *error,
                    const Offer *offer) {
    Buffer response = {0};
    wire_put_string(&response, word_of(error ? error : ""));
    if (offer && offer->exists) buffer_append(&response, offer->rank, OFFER_LENGTH);
    shards_respond(ctx, sender, buffer_bytes(&response));
    buffer_free(&response);
}

static void end_proxy(RedisModuleCtx *ctx, Proxy *proxy, const char *error) {
    if (proxy->waiter) line_leave(proxy->waiter);
    pump_cancel(&proxy->expiry);
    RedisModule_DictDelC(proxies, &proxy->key, sizeof proxy->key, NULL);
    respond(ctx, &proxy->sender, error, NULL);
    free(proxy);
}

static void expire(RedisModuleCtx *ctx, void *proxy) {
    end_proxy(ctx, proxy, NULL);
}

/* A shard that takes no deliveries must not be handed every job in turn. */
static void expire_all_of(const ShardId *shard) {
    RedisModuleDictIter *iterator =
        RedisModule_DictIteratorStartC(proxies, ">=", shard->text, SHARD_ID_LENGTH);
    Proxy *proxy;
    while (RedisModule_DictNextC(iterator, NULL, (void **)&proxy) &&
           shard_id_equal(&proxy->sender.shard, shard))
        pump_soon(&proxy->expiry);
    RedisModule_DictIteratorStop(iterator);
}

static void on_delivered(RedisModuleCtx *ctx, const char *error, Bytes response, void *data) {
    (void)ctx;
    Delivery *delivery = data;
    if (error) expire_all_of(&delivery->to);
    if (!error && response.length == 1 && response.data[0] == 1)
        buffer_free(&delivery->haul);
    else
        haul_return(delivery->db, delivery->haul);
    free(delivery);
}

/* Jobs that nobody accepts must be back before their lease lapses, which would use an attempt. */
static long long delivery_timeout(Bytes haul) {
    long long timeout = (long long)(haul_shortest_ttr(haul) / 2);
    if (timeout < LEAST_DELIVERY_MILLISECONDS) timeout = LEAST_DELIVERY_MILLISECONDS;
    return timeout < settings.shard_timeout_milliseconds ? timeout
                                                         : settings.shard_timeout_milliseconds;
}

static void on_turn(RedisModuleCtx *ctx, void *owner, Buffer haul, const char *error) {
    Proxy *proxy = owner;
    proxy->waiter = NULL;
    if (haul.length > 0) {
        Delivery *delivery = allocate(sizeof *delivery);
        *delivery = (Delivery){proxy->sender.shard, proxy->expiry.db, haul};
        Buffer message = watch_message(WATCH_DELIVER, proxy->key.ticket, NULL);
        buffer_append(&message, haul.data, haul.length);
        shards_request(ctx, &delivery->to, MESSAGE_WATCH, buffer_bytes(&message),
                       delivery_timeout(buffer_bytes(&haul)), on_delivered, delivery);
        buffer_free(&message);
    }
    end_proxy(ctx, proxy, error);
}

static void join(const Sender *sender, const ProxyKey *key, const Wish *wish) {
    Proxy *proxy = allocate(sizeof *proxy);
    proxy->key = *key;
    proxy->sender = *sender;
    proxy->expiry = (Task){.run = expire, .owner = proxy, .db = wish->db, .urgent = true};
    proxy->waiter = line_join(wish, on_turn, proxy);
    RedisModule_DictSetC(proxies, key, sizeof *key, proxy);
    pump_after(&proxy->expiry, PROXY_MILLISECONDS);
}

static void answer_inquiry(RedisModuleCtx *ctx, void *owner) {
    Inquiry *inquiry = owner;
    Offer offer;
    const char *error = line_best_offer(ctx, buffer_bytes(&inquiry->tubes), &offer);
    respond(ctx, &inquiry->sender, error, &offer);
    buffer_free(&inquiry->tubes);
    free(inquiry);
}

static void inquire(const Sender *sender, const Wish *wish) {
    Inquiry *inquiry = allocate(sizeof *inquiry);
    inquiry->task = (Task){.run = answer_inquiry, .owner = inquiry, .db = wish->db, .writes = true};
    inquiry->sender = *sender;
    buffer_append(&inquiry->tubes, wish->tubes.data, wish->tubes.length);
    pump_soon(&inquiry->task);
}

void proxies_receive(RedisModuleCtx *ctx, const Sender *sender, int kind, uint64_t ticket,
                     Reader *message) {
    ProxyKey key = {sender->shard, ticket};
    Proxy *earlier = RedisModule_DictGetC(proxies, &key, sizeof key, NULL);
    if (earlier) end_proxy(ctx, earlier, NULL);
    if (kind == WATCH_LEAVE) return;
    Wish wish;
    if (!read_wish(ctx, message, &wish))
        respond(ctx, sender, "ERRCLUSTER a shard cannot read this RESERVE", NULL);
    else if (kind == WATCH_JOIN)
        join(sender, &key, &wish);
    else
        inquire(sender, &wish);
}
