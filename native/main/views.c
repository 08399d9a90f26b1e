/* STATS, TUBES and FIND: gathers the shards' answers, and shows what the caller's ACL allows. */
#include <stdlib.h>

#include "base/alloc.h"
#include "main/access.h"
#include "main/blocked.h"
#include "main/census.h"
#include "main/commands.h"
#include "main/forward.h"
#include "main/server.h"
#include "main/settings.h"
#include "main/survey.h"
#include "main/text.h"

static const char *const counter_names[] = {SPEC_TUBE_COUNTERS};

enum { COUNTERS = sizeof counter_names / sizeof *counter_names, ROWS_A_STEP = 500 };

typedef struct {
    Blocked client;
    RedisModuleString *user;
    bool local, nonempty;
    size_t shards, unanswered;
    bool answered; /* The client has had an error; the remaining responses are only awaited. */
    SlotSet unclaimed;
    Buffer rows;

    Task task;
    Reader unread;
    RedisModuleDict *names; /* For TUBES. */
    uint64_t tubes, totals[COUNTERS];
} View;

static bool may_see(const View *view, Bytes tube) {
    return access_allows(view->user, COMMAND_PREFIX "STATSTUBE", tube);
}

static void free_view(View *view) {
    if (view->names) RedisModule_FreeDict(NULL, view->names);
    buffer_free(&view->rows);
    string_free(view->user);
    free(view);
}

static void reply_pair(RedisModuleCtx *reply, const char *name, uint64_t value) {
    RedisModule_ReplyWithCString(reply, name);
    RedisModule_ReplyWithLongLong(reply, (long long)value);
}

static void reply_totals(RedisModuleCtx *reply, const View *view) {
    RedisModule_ReplyWithMap(reply, COUNTERS + 3);
    for (size_t i = 0; i < COUNTERS; i++)
        reply_pair(reply, counter_names[i], view->totals[i]);
    reply_pair(reply, "current-tubes", view->tubes);
    reply_pair(reply, "max-job-size", settings.max_body_size);
    reply_pair(reply, "shards", view->shards);
}

static void reply_names(RedisModuleCtx *reply, RedisModuleDict *names) {
    RedisModule_ReplyWithArray(reply, (long)RedisModule_DictSize(names));
    RedisModuleDictIter *iterator = RedisModule_DictIteratorStartC(names, "^", NULL, 0);
    size_t length;
    for (const char *name; (name = RedisModule_DictNextC(iterator, &length, NULL));)
        RedisModule_ReplyWithStringBuffer(reply, name, length);
    RedisModule_DictIteratorStop(iterator);
}

static void tally(RedisModuleCtx *ctx, void *owner) {
    (void)ctx;
    View *view = owner;
    TubeRow row;
    for (int i = 0; i < ROWS_A_STEP && survey_next_row(&view->unread, &row); i++) {
        if (!row.exists || (view->nonempty && row.jobs == 0) || !may_see(view, row.name)) continue;
        if (view->names) RedisModule_DictSetC(view->names, row.name.data, row.name.length, NULL);
        view->tubes++;
        for (size_t counter = 0; counter < COUNTERS; counter++)
            view->totals[counter] += wire_get_uint(&row.counters, COUNTER_WIDTH);
    }
    if (!view->unread.failed) {
        pump_soon(&view->task);
        return;
    }
    RedisModuleCtx *reply = blocked_open_reply(view->client);
    if (view->names)
        reply_names(reply, view->names);
    else
        reply_totals(reply, view);
    blocked_end(view->client, reply);
    free_view(view);
}

/* Totals are exact only if every slot was claimed by exactly one shard. */
static bool take_claim(View *view, Bytes claim) {
    bool disjoint = claim.length == sizeof(SlotSet), complete = true;
    for (size_t i = 0; i < claim.length; i++) {
        unsigned char bits = claim.data[i];
        disjoint &= (bits & ~view->unclaimed.bits[i]) == 0;
        view->unclaimed.bits[i] &= ~bits;
        complete &= view->unclaimed.bits[i] == 0;
    }
    return disjoint && (complete || view->unanswered > 0);
}

static void on_census(RedisModuleCtx *ctx, const char *error, Bytes response, void *data) {
    (void)ctx;
    View *view = data;
    Reader reader = {.rest = response};
    view->unanswered--;
    if (!error && !take_claim(view, wire_get_raw(&reader, sizeof(SlotSet)))) error = SLOTS_MOVING;
    if (error && !view->answered) blocked_fail(view->client, error);
    view->answered |= error != NULL;
    if (!view->answered) buffer_append(&view->rows, reader.rest.data, reader.rest.length);
    if (view->unanswered > 0) return;
    if (view->answered) {
        free_view(view);
        return;
    }
    view->unread.rest = buffer_bytes(&view->rows);
    view->task = (Task){.run = tally, .owner = view};
    pump_soon(&view->task);
}

/* Returns NULL after replying with an error. */
static View *open_view(RedisModuleCtx *ctx, bool local) {
    const char *error = NULL;
    if (!local && forward_refuse_if_lost(ctx)) return NULL;
    if (!can_block(ctx))
        error = "ERR this command reads every shard, so it cannot run inside MULTI";
    else if (local && shards_membership() == MEMBERSHIP_CLUSTER && server_is_replica(ctx))
        error = "ERR a replica in Redis Cluster cannot answer LOCAL: ask its primary";
    else if (!local && shards_count() == 0)
        error = "ERRCLUSTER no shard owns any slot";
    if (error) {
        RedisModule_ReplyWithError(ctx, error);
        return NULL;
    }
    View *view = allocate(sizeof *view);
    view->user = access_caller(ctx);
    view->client = blocked_begin(ctx, NULL);
    view->local = local || shards_membership() == MEMBERSHIP_ALONE;
    return view;
}

static void ask_shards(RedisModuleCtx *ctx, View *view) {
    Question question = {view->local ? CENSUS_STORED : CENSUS_OWNED, RedisModule_GetSelectedDb(ctx),
                         0};
    for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
        if (view->local || shards_owner(slot)) slots_toggle(&view->unclaimed, slot);
    view->unanswered = view->shards = view->local ? 1 : shards_count();
    for (size_t i = 0; i < view->shards; i++)
        census_ask(ctx, view->local ? NULL : shards_id(i), question, on_census, view);
}

static void show(RedisModuleCtx *ctx, RedisModuleString **argv, int argc, bool names) {
    bool local = false, nonempty = false;
    for (int i = 1; i < argc; i++) {
        if (word_is(bytes_of(argv[i]), "LOCAL")) {
            local = true;
        } else if (names && word_is(bytes_of(argv[i]), "NONEMPTY")) {
            nonempty = true;
        } else {
            RedisModule_ReplyWithError(
                ctx, names ? "ERR unknown option; the syntax is TUBES [LOCAL] [NONEMPTY]"
                           : "ERR unknown option; the syntax is STATS [LOCAL]");
            return;
        }
    }
    View *view = open_view(ctx, local);
    if (!view) return;
    view->nonempty = nonempty;
    if (names) view->names = RedisModule_CreateDict(NULL);
    ask_shards(ctx, view);
}

void command_stats(RedisModuleCtx *ctx, const CommandSpec *command, RedisModuleString **argv,
                   int argc) {
    (void)command;
    show(ctx, argv, argc, false);
}

void command_tubes(RedisModuleCtx *ctx, const CommandSpec *command, RedisModuleString **argv,
                   int argc) {
    (void)command;
    show(ctx, argv, argc, true);
}

static void on_found(RedisModuleCtx *ctx, const char *error, Bytes tube, void *data) {
    (void)ctx;
    View *view = data;
    RedisModuleCtx *reply = blocked_open_reply(view->client);
    if (!error && tube.length > 0 && may_see(view, tube))
        RedisModule_ReplyWithStringBuffer(reply, tube.data, tube.length);
    else
        RedisModule_ReplyWithError(reply, error ? error : "NOTFOUND no job has this id");
    blocked_end(view->client, reply);
    free_view(view);
}

void command_find(RedisModuleCtx *ctx, const CommandSpec *command, RedisModuleString **argv,
                  int argc) {
    (void)command, (void)argc;
    uint64_t id;
    if (!word_to_uint(bytes_of(argv[1]), SPEC_IDS_PER_SLOT * SLOT_COUNT - 1, &id) || id == 0) {
        RedisModule_ReplyWithError(ctx, "ERR id must be a positive integer below 2^53");
        return;
    }
    View *view = open_view(ctx, false);
    if (!view) return;
    const ShardId *owner = view->local ? NULL : shards_owner(id / SPEC_IDS_PER_SLOT);
    census_ask(ctx, owner, (Question){CENSUS_FIND, RedisModule_GetSelectedDb(ctx), id}, on_found,
               view);
}
