#include "main/crowd.h"

#include "generated.h"
#include "main/reserve.h"
#include "main/text.h"

enum { MOST_CROWDS = 8, MOST_MEMBERS = 64, MOST_WORDS = 16, MOST_BYTES = 2048 };

typedef struct {
    Blocked client;
    RedisModuleString *words[MOST_WORDS];
} Member;

typedef struct {
    Task task;
    /* The last command seen for this tube. */
    char tube[SPEC_MAX_TUBE_NAME];
    size_t tube_length;
    uint64_t turn;
    unsigned long long client;

    size_t count;
    Call calls[MOST_MEMBERS];
    Member members[MOST_MEMBERS];
} Crowd;

static Crowd crowds[MOST_CROWDS];

static Bytes tube_of(const Crowd *crowd) {
    return (Bytes){crowd->tube, crowd->tube_length};
}

static void release_words(const Call *call) {
    for (size_t i = 0; i < call->count; i++)
        string_free(call->words[i]);
}

static void run(RedisModuleCtx *ctx, void *owner) {
    Crowd *crowd = owner;
    if (crowd->count == 0) return;
    RedisModuleString *tube = string_of(tube_of(crowd));
    Answer answer = tubes_call(ctx, tube, crowd->calls, crowd->count, true, WAIT_IF_NEEDED);
    for (size_t i = 0; i < crowd->count; i++) {
        Blocked client = crowd->members[i].client;
        release_words(&crowd->calls[i]);
        if (answer_kind(&answer) == ANSWER_WAIT) {
            reserve_for_blocked(client, crowd->task.db, answer_wait_plan(&answer), tube_of(crowd));
        } else {
            RedisModuleCtx *reply = blocked_open_reply(client);
            answer_reply(reply, &answer, tube_of(crowd));
            blocked_end(client, reply);
        }
    }
    crowd->count = 0;
    answer_free(&answer);
    string_free(tube);
}

/* A RESERVE whose client has left is dropped. Any other command was received, so it runs. */
static void on_reserver_gone(RedisModuleCtx *ctx, RedisModuleBlockedClient *handle) {
    (void)ctx;
    for (Crowd *crowd = crowds; crowd < crowds + MOST_CROWDS; crowd++)
        for (size_t i = 0; i < crowd->count; i++)
            if (crowd->members[i].client.handle == handle) crowd->calls[i].op = OP_TICK;
}

static int on_reserver_unblocked(RedisModuleCtx *ctx, RedisModuleString **argv, int argc) {
    on_reserver_gone(ctx, RedisModule_GetBlockedClientHandle(ctx));
    return reserve_on_unblock(ctx, argv, argc);
}

static bool is_small(const Call *call) {
    if (call->count > MOST_WORDS) return false;
    size_t bytes = 0;
    for (size_t i = 0; i < call->count; i++) {
        bytes += bytes_of(call->words[i]).length;
        /* The watched tubes are checked against the caller's ACL, which is known only now. */
        if (call->op == OP_RESERVE && word_is(bytes_of(call->words[i]), "WATCH")) return false;
    }
    return bytes <= MOST_BYTES && call->op != OP_KICK && call->op != OP_DROP;
}

/* The tube's crowd, which may be empty, or NULL if all are taken. */
static Crowd *crowd_for(int db, Bytes tube, uint64_t turn) {
    Crowd *spare = NULL;
    for (Crowd *crowd = crowds; crowd < crowds + MOST_CROWDS; crowd++) {
        if (crowd->task.db == db && bytes_equal(tube_of(crowd), tube) && crowd->task.run)
            return crowd;
        if (crowd->count == 0 && crowd->turn != turn && !spare) spare = crowd;
    }
    if (!spare || tube.length > sizeof spare->tube) return NULL;
    spare->task = (Task){.run = run, .owner = spare, .db = db, .writes = true, .urgent = true};
    memcpy(spare->tube, tube.data, tube.length);
    spare->tube_length = tube.length;
    return spare;
}

bool crowd_admit(RedisModuleCtx *ctx, RedisModuleString *tube, const Call *call) {
    uint64_t turn = pump_turn();
    Crowd *crowd = turn ? crowd_for(RedisModule_GetSelectedDb(ctx), bytes_of(tube), turn) : NULL;
    if (!crowd) return false;
    /* A lone client, or one that pipelines, would only be slowed down. */
    unsigned long long client = RedisModule_GetClientId(ctx);
    bool has_company = crowd->count > 0 || (crowd->turn == turn && crowd->client != client);
    crowd->turn = turn;
    crowd->client = client;
    if (!has_company || crowd->count == MOST_MEMBERS || !is_small(call)) return false;

    Member *member = &crowd->members[crowd->count];
    bool reserves = call->op == OP_RESERVE;
    member->client = blocked_begin(ctx, reserves ? on_reserver_unblocked : NULL);
    if (reserves) RedisModule_SetDisconnectCallback(member->client.handle, on_reserver_gone);
    for (size_t i = 0; i < call->count; i++)
        member->words[i] = RedisModule_HoldString(NULL, call->words[i]);
    crowd->calls[crowd->count++] = (Call){call->op, member->words, call->count};
    pump_soon(&crowd->task);
    return true;
}
