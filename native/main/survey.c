#include "main/survey.h"

#include <stdlib.h>

#include "main/library.h"
#include "main/shards.h"
#include "main/text.h"

enum { SLOTS_A_STEP = 256 };

SlotSet slots_of_this_server(void) {
    SlotSet slots = {0};
    bool alone = shards_membership() == MEMBERSHIP_ALONE;
    for (unsigned slot = 0; slot < SLOT_COUNT; slot++)
        if (alone || shards_is_me(shards_owner(slot))) slots_toggle(&slots, slot);
    return slots;
}

bool survey_next_row(Reader *rows, TubeRow *row) {
    row->name = wire_get_string(rows);
    row->due = wire_get_uint(rows, 7);
    row->exists = wire_get_uint(rows, 1);
    row->jobs = wire_get_uint(rows, 7);
    size_t counters = wire_get_uint(rows, 1);
    row->counters = (Reader){.rest = wire_get_raw(rows, counters * COUNTER_WIDTH)};
    return !rows->failed;
}

RedisModuleString *survey_registry(RedisModuleCtx *ctx, unsigned slot) {
    /* Only Lua knows the names. They are equally long, and it sends them joined. */
    static Buffer names[SLOT_COUNT / SLOTS_A_STEP];
    Buffer *group = &names[slot / SLOTS_A_STEP];
    if (group->length == 0) {
        RedisModuleString *args[] = {string_of_number(slot - slot % SLOTS_A_STEP),
                                     string_of_number(SLOTS_A_STEP)};
        RedisModuleCallReply *reply = library_call(ctx, FUNCTION_REGISTRIES, NULL, args, 2);
        string_free(args[0]);
        string_free(args[1]);
        if (!reply) return NULL;
        Bytes joined = bytes_of_reply(reply);
        buffer_append(group, joined.data, joined.length);
        RedisModule_FreeCallReply(reply);
    }
    size_t length = group->length / SLOTS_A_STEP;
    return string_of((Bytes){group->data + slot % SLOTS_A_STEP * length, length});
}

static void skip_slot(Survey *survey) {
    free(survey->error);
    survey->error = text_copy(library_error());
    survey->after.length = 0;
    survey->slot++;
}

static void finish_slot(Survey *survey) {
    survey->after.length = 0;
    slots_toggle(&survey->unread, survey->slot++);
}

static void read_page(RedisModuleCtx *ctx, Survey *survey, RedisModuleString *registry) {
    RedisModuleString *after = string_of(buffer_bytes(&survey->after));
    RedisModuleCallReply *reply = library_call(ctx, FUNCTION_SURVEY, registry, &after, 1);
    string_free(after);
    if (!reply) {
        skip_slot(survey);
        return;
    }
    Reader page = {.rest = bytes_of_reply(reply)};
    Bytes resume_after = wire_get_string(&page);
    survey->on_rows(survey, page.rest);
    survey->after.length = 0;
    buffer_append(&survey->after, resume_after.data, resume_after.length);
    if (resume_after.length == 0) finish_slot(survey);
    RedisModule_FreeCallReply(reply);
}

/* Passes over empty slots, up to the first page of tubes. */
static void advance(RedisModuleCtx *ctx, Survey *survey) {
    bool empty_database = RedisModule_DbSize(ctx) == 0, worked = false;
    for (int seen = 0; !worked && seen < SLOTS_A_STEP && survey->slot < SLOT_COUNT; seen++) {
        if (!slots_have(&survey->unread, survey->slot)) {
            survey->slot++;
            continue;
        }
        RedisModuleString *registry = empty_database ? NULL : survey_registry(ctx, survey->slot);
        if (!registry && !empty_database) {
            skip_slot(survey);
            survey->slot = SLOT_COUNT;
            return;
        }
        worked = registry && RedisModule_KeyExists(ctx, registry);
        if (worked)
            read_page(ctx, survey, registry);
        else
            finish_slot(survey);
        if (registry) string_free(registry);
    }
}

static void step(RedisModuleCtx *ctx, void *owner) {
    Survey *survey = owner;
    advance(ctx, survey);
    if (survey->slot < SLOT_COUNT) {
        pump_soon(&survey->task);
        return;
    }
    char *error = survey->error;
    buffer_free(&survey->after);
    survey->on_end(ctx, survey, error);
    free(error);
}

void survey_begin(Survey *survey) {
    survey->task = (Task){.run = step, .owner = survey, .db = survey->db};
    survey->slot = 0;
    survey->error = NULL;
    pump_soon(&survey->task);
}
