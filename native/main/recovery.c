#include "main/recovery.h"

#include "main/server.h"
#include "main/survey.h"
#include "main/text.h"
#include "main/tubes.h"

enum { RETRY_MILLISECONDS = 250 };

static void begin(RedisModuleCtx *ctx, void *owner);

static Task task = {.run = begin, .writes = true};
static Survey survey;
static SlotSet known, sought, failed;
static bool active, again, forget;

static void on_rows(Survey *current, Bytes rows) {
    TubeRow row;
    for (Reader reader = {.rest = rows}; survey_next_row(&reader, &row);)
        tubes_wake_by(current->db, row.name, row.due);
}

static void end_pass(void) {
    bool incomplete = false;
    for (size_t i = 0; i < sizeof known.bits; i++) {
        known.bits[i] |= sought.bits[i] & ~failed.bits[i];
        incomplete |= failed.bits[i] != 0;
    }
    active = false;
    if (again)
        pump_soon(&task);
    else if (incomplete)
        pump_after(&task, RETRY_MILLISECONDS);
}

static void survey_from(RedisModuleCtx *ctx, int db);

static void on_end(RedisModuleCtx *ctx, Survey *current, const char *error) {
    (void)error;
    for (size_t i = 0; i < sizeof failed.bits; i++)
        failed.bits[i] |= current->unread.bits[i];
    survey_from(ctx, current->db + 1);
}

static void survey_from(RedisModuleCtx *ctx, int db) {
    for (; RedisModule_SelectDb(ctx, db) == REDISMODULE_OK; db++) {
        if (RedisModule_DbSize(ctx) == 0) continue;
        survey = (Survey){.db = db, .unread = sought, .on_rows = on_rows, .on_end = on_end};
        survey_begin(&survey);
        return;
    }
    end_pass();
}

static void begin(RedisModuleCtx *ctx, void *owner) {
    (void)owner;
    if (server_data_is_foreign(ctx)) return;
    /* Any call installs the library, which replicas need before they can answer a read. */
    RedisModuleString *registry = survey_registry(ctx, 0);
    if (registry) string_free(registry);

    SlotSet owned = slots_of_this_server();
    for (size_t i = 0; i < sizeof known.bits; i++) {
        known.bits[i] &= forget ? 0 : owned.bits[i];
        sought.bits[i] = owned.bits[i] & ~known.bits[i];
    }
    failed = (SlotSet){0};
    active = true;
    again = forget = false;
    survey_from(ctx, 0);
}

void recover_timers_of_new_slots(void) {
    again = true;
    if (!active) pump_soon(&task);
}

void recover_timers(void) {
    forget = true;
    recover_timers_of_new_slots();
}
