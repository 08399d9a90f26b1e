#include "main/census.h"

#include <stdlib.h>

#include "base/alloc.h"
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
    Buffer claim; /* What this shard said it owns when the survey began. */
    Buffer result;
} Census;

static void conclude(RedisModuleCtx *ctx, Census *census, const char *error) {
    census->handler(ctx, error, buffer_bytes(&census->result), census->data);
    buffer_free(&census->claim);
    buffer_free(&census->result);
    free(census);
}

static void find(RedisModuleCtx *ctx, void *owner) {
    Census *census = owner;
    RedisModuleString *word = string_of_number(census->question.job);
    RedisModuleString *registry =
        survey_registry(ctx, census->question.job / SPEC_IDS_PER_SLOT % SPEC_SLOTS);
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

/* Reads the slots from the end of our line of CLUSTER NODES, where a bracket marks a migration. */
static bool parse_own_slots(char *line, SlotSet *slots, Buffer *claim) {
    enum { EPOCH_FIELD = 6, FIRST_SLOT_FIELD = 8 };
    char *rest;
    int field = 0;
    for (char *word = strtok_r(line, " ", &rest); word;
         word = strtok_r(NULL, " ", &rest), field++) {
        if (field == EPOCH_FIELD) buffer_append(claim, word, strlen(word));
        if (field < FIRST_SLOT_FIELD) continue;
        if (*word == '[') return false;
        char *end;
        unsigned long first = strtoul(word, &end, 10);
        unsigned long last = *end == '-' ? strtoul(end + 1, NULL, 10) : first;
        for (unsigned long slot = first; slot <= last && slot < SPEC_SLOTS; slot++)
            slots_toggle(slots, slot);
    }
    return true;
}

/* Describes what this shard owns at this instant, which the topology may not know yet. Returns
 * false while one of its slots is moving. */
static bool read_claim(RedisModuleCtx *ctx, SlotSet *slots, Buffer *claim) {
    bool settled = true;
    *slots = (SlotSet){0};
    if (shards_membership() == MEMBERSHIP_CLUSTER) {
        RedisModuleCallReply *reply = RedisModule_Call(ctx, "CLUSTER", "Ec", "NODES");
        Bytes table = bytes_of_reply(reply);
        char *text = copy_bytes(table.data, table.length), *rest;
        for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
            if (strstr(line, " myself,")) settled = parse_own_slots(line, slots, claim);
        free(text);
        RedisModule_FreeCallReply(reply);
    } else if (shards_membership() != MEMBERSHIP_LOST) {
        *slots = slots_of_this_server();
    }
    buffer_append(claim, slots, sizeof *slots);
    return settled;
}

static void on_rows(Survey *survey, Bytes rows) {
    Census *census = survey->owner;
    buffer_append(&census->result, rows.data, rows.length);
}

static void on_end(RedisModuleCtx *ctx, Survey *survey, const char *error) {
    Census *census = survey->owner;
    SlotSet slots;
    Buffer claim = {0};
    if (census->question.kind == CENSUS_OWNED &&
        !(read_claim(ctx, &slots, &claim) &&
          bytes_equal(buffer_bytes(&claim), buffer_bytes(&census->claim))))
        error = SLOTS_MOVING;
    buffer_free(&claim);
    conclude(ctx, census, error);
}

static void count(RedisModuleCtx *ctx, void *owner) {
    Census *census = owner;
    Survey *survey = &census->survey;
    *survey =
        (Survey){.db = census->question.db, .on_rows = on_rows, .on_end = on_end, .owner = census};
    if (census->question.kind == CENSUS_STORED) {
        memset(&survey->unread, 0xff, sizeof survey->unread);
    } else if (!read_claim(ctx, &survey->unread, &census->claim)) {
        conclude(ctx, census, SLOTS_MOVING);
        return;
    }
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
    pump_run(ctx);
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
    pump_run(ctx);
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
