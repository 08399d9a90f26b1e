#include "main/relay.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/slot.h"
#include "main/blocked.h"
#include "main/commands.h"
#include "main/forward.h"
#include "main/settings.h"
#include "main/shards.h"
#include "main/text.h"

typedef struct {
    Blocked client;
    RedisModuleString *tube;
} Outgoing;

typedef struct {
    Task task;
    Sender sender;
    const CommandSpec *command;
    size_t count;
    RedisModuleString *words[]; /* The tube comes first. */
} Incoming;

static void on_response(RedisModuleCtx *ctx, const char *error, Bytes response, void *data) {
    (void)ctx;
    Outgoing *outgoing = data;
    Answer answer = error ? answer_of_error(error, 1) : answer_read(&(Reader){.rest = response});
    RedisModuleCtx *reply = blocked_open_reply(outgoing->client);
    answer_reply(reply, &answer, bytes_of(outgoing->tube));
    blocked_end(outgoing->client, reply);
    answer_free(&answer);
    string_free(outgoing->tube);
    free(outgoing);
}

void relay_call(RedisModuleCtx *ctx, RedisModuleString *tube, const Call *call) {
    const ShardId *owner = shards_owner(slot_of(bytes_of(tube)));
    if (!owner || !can_block(ctx)) {
        RedisModule_ReplyWithError(
            ctx, owner ? "ERRCLUSTER the tube is on another shard, which MULTI cannot reach"
                       : "ERRCLUSTER no shard owns the tube's slot");
        return;
    }
    Buffer message = {0};
    wire_put_uint(&message, call->op, 1);
    wire_put_uint(&message, RedisModule_GetSelectedDb(ctx), 4);
    wire_put_uint(&message, 1 + call->count, 2);
    wire_put_string(&message, bytes_of(tube));
    for (size_t i = 0; i < call->count; i++)
        wire_put_string(&message, bytes_of(call->words[i]));
    Outgoing *outgoing = allocate(sizeof *outgoing);
    *outgoing = (Outgoing){blocked_begin(ctx, NULL), string_of(bytes_of(tube))};
    shards_request(ctx, owner, MESSAGE_FORWARD, buffer_bytes(&message),
                   settings.shard_timeout_milliseconds, on_response, outgoing);
    buffer_free(&message);
}

static void respond(RedisModuleCtx *ctx, const Sender *sender, Answer answer) {
    Buffer response = {0};
    answer_write(&answer, &response);
    shards_respond(ctx, sender, buffer_bytes(&response));
    buffer_free(&response);
    answer_free(&answer);
}

/* What Redis would have checked, had the command come from a client. */
static const char *refusal(RedisModuleCtx *ctx, const Incoming *incoming, const Call *call) {
    if (shards_membership() != MEMBERSHIP_JOINED || !tubes_is_local(bytes_of(incoming->words[0])))
        return "TRYAGAIN the shards disagree on who owns the tube";
    int flags = RedisModule_GetContextFlags(ctx);
    if (incoming->command->adds && flags & REDISMODULE_CTX_OOM)
        return "OOM the tube's shard has reached maxmemory";
    return forward_check_size(incoming->words[0], call);
}

static void run_incoming(RedisModuleCtx *ctx, void *owner) {
    Incoming *incoming = owner;
    Call call = {incoming->command->op, incoming->words + 1, incoming->count - 1, false};
    const char *error = refusal(ctx, incoming, &call);
    respond(ctx, &incoming->sender,
            error ? answer_of_error(error, 1)
                  : tubes_call(ctx, incoming->words[0], &call, 1, incoming->command->writes,
                               CALLER_FORWARDED));
    for (size_t i = 0; i < incoming->count; i++)
        string_free(incoming->words[i]);
    free(incoming);
}

static const CommandSpec *command_of(uint64_t op, size_t count) {
    for (const CommandSpec *const *command = command_table; *command; command++) {
        size_t least = abs((*command)->arity) - 1;
        if ((*command)->has_tube && (uint64_t)(*command)->op == op)
            return count == least || (count > least && (*command)->arity < 0) ? *command : NULL;
    }
    return NULL;
}

static void on_message(RedisModuleCtx *ctx, const Sender *sender, Bytes payload) {
    Reader message = {.rest = payload};
    uint64_t op = wire_get_uint(&message, 1);
    int db = (int)wire_get_uint(&message, 4);
    size_t count = wire_get_uint(&message, 2);
    const CommandSpec *command = command_of(op, count);
    if (!command || wire_count_strings(message.rest) != count || RedisModule_SelectDb(ctx, db)) {
        respond(ctx, sender,
                answer_of_error("ERRCLUSTER the tube's shard cannot read this command", 1));
        return;
    }
    Incoming *incoming = allocate(sizeof *incoming + count * sizeof(void *));
    incoming->task = (Task){.run = run_incoming,
                            .owner = incoming,
                            .db = db,
                            .writes = command->writes,
                            .urgent = true};
    incoming->sender = *sender;
    incoming->command = command;
    for (; incoming->count < count; incoming->count++)
        incoming->words[incoming->count] = string_of(wire_get_string(&message));
    pump_soon(&incoming->task);
}

void relay_start(void) {
    shards_on_message(MESSAGE_FORWARD, on_message);
}
