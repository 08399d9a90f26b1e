#include "main/census.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "main/cluster_nodes.h"
#include "main/library.h"
#include "main/settings.h"
#include "main/survey.h"
#include "main/text.h"

typedef struct {
    Question question;
    ResponseHandler *handler;
    void *data;
    Task task;
    Survey survey;
    Claim claim; /* What this shard said it owns when the survey began. */
    Buffer result;
} Census;

static void conclude(RedisModuleCtx *ctx, Census *census, const char *error) {
    census->handler(ctx, error, buffer_bytes(&census->result), census->data);
    buffer_free(&census->result);
    free(census);
}

static void find(RedisModuleCtx *ctx, void *owner) {
    Census *census = owner;
    RedisModuleString *word = string_of_number(census->question.job);
    RedisModuleString *registry =
        survey_registry(ctx, census->question.job / SPEC_IDS_PER_SLOT % SLOT_COUNT);
    RedisModuleCallReply *reply =
        registry ? library_call(ctx, FUNCTION_FIND, registry, &word, 1) : NULL;
    if (reply) {
        Bytes tube = bytes_of_reply(reply);
        buffer_append(&census->result, tube.data, tube.length);
        RedisModule_FreeCallReply(reply);
    }
    if (registry) string_free(registry);
    string_free(word);
    conclude(ctx, census, reply ? NULL : library_error());
}

static Claim read_claim(RedisModuleCtx *ctx) {
    if (shards_membership() == MEMBERSHIP_CLUSTER) return cluster_own_claim(ctx);
    return (Claim){.slots = slots_of_this_server()};
}

static bool claim_stands(RedisModuleCtx *ctx, const Claim *before) {
    Claim now = read_claim(ctx);
    return !now.is_moving && now.epoch == before->epoch &&
           memcmp(&now.slots, &before->slots, sizeof now.slots) == 0;
}

static void on_rows(Survey *survey, Bytes rows) {
    Census *census = survey->owner;
    buffer_append(&census->result, rows.data, rows.length);
}

static void on_end(RedisModuleCtx *ctx, Survey *survey, const char *error) {
    Census *census = survey->owner;
    if (census->question.kind == CENSUS_OWNED && !claim_stands(ctx, &census->claim))
        error = SLOTS_MOVING;
    conclude(ctx, census, error);
}

static void count(RedisModuleCtx *ctx, void *owner) {
    Census *census = owner;
    Survey *survey = &census->survey;
    *survey =
        (Survey){.db = census->question.db, .on_rows = on_rows, .on_end = on_end, .owner = census};
    if (census->question.kind == CENSUS_STORED)
        memset(&census->claim.slots, 0xff, sizeof(SlotSet));
    else
        census->claim = read_claim(ctx);
    if (census->claim.is_moving) {
        conclude(ctx, census, SLOTS_MOVING);
        return;
    }
    survey->unread = census->claim.slots;
    buffer_append(&census->result, &survey->unread, sizeof survey->unread);
    survey_begin(survey);
}

static void ask_here(Question question, ResponseHandler *handler, void *data) {
    Census *census = allocate(sizeof *census);
    census->question = question;
    census->handler = handler;
    census->data = data;
    TaskFunction *run = question.kind == CENSUS_FIND ? find : count;
    census->task = (Task){.run = run, .owner = census, .db = question.db};
    pump_soon(&census->task);
}

static void respond(RedisModuleCtx *ctx, const char *error, Bytes result, void *sender) {
    Buffer response = {0};
    wire_put_string(&response, word_of(error ? error : ""));
    if (!error) buffer_append(&response, result.data, result.length);
    shards_respond(ctx, sender, buffer_bytes(&response));
    buffer_free(&response);
    free(sender);
}

static void on_message(RedisModuleCtx *ctx, const Sender *sender, Bytes payload) {
    Reader message = {.rest = payload};
    Question question;
    question.kind = wire_get_uint(&message, 1);
    question.db = (int)wire_get_uint(&message, 4);
    question.job = wire_get_uint(&message, 8);
    void *copy = copy_bytes(sender, sizeof *sender);
    if (message.failed || RedisModule_SelectDb(ctx, question.db))
        respond(ctx, "ERRCLUSTER a shard cannot read this question", (Bytes){0}, copy);
    else
        ask_here(question, respond, copy);
}

typedef struct {
    ResponseHandler *handler;
    void *data;
} Asker;

static void on_response(RedisModuleCtx *ctx, const char *error, Bytes response, void *data) {
    Asker *asker = data;
    Reader reader = {.rest = response};
    Bytes refusal = wire_get_string(&reader);
    char *text = refusal.length ? copy_bytes(refusal.data, refusal.length) : NULL;
    asker->handler(ctx, error ? error : text, reader.rest, asker->data);
    free(text);
    free(asker);
}

void census_ask(RedisModuleCtx *ctx, const ShardId *shard, Question question,
                ResponseHandler *handler, void *data) {
    if (!shard || shards_is_me(shard)) {
        ask_here(question, handler, data);
        return;
    }
    Buffer message = {0};
    wire_put_uint(&message, question.kind, 1);
    wire_put_uint(&message, question.db, 4);
    wire_put_uint(&message, question.job, 8);
    Asker *asker = allocate(sizeof *asker);
    *asker = (Asker){handler, data};
    shards_request(ctx, shard, MESSAGE_VIEW, buffer_bytes(&message),
                   settings.shard_timeout_milliseconds, on_response, asker);
    buffer_free(&message);
}

void census_start(void) {
    shards_on_message(MESSAGE_VIEW, on_message);
}
