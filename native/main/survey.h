/* Lists the names in this server's per-slot indexes, by slot and then by name. */
#pragma once

#include "base/wire.h"
#include "main/redis_api.h"
#include "main/slot_set.h"

/* As in lua/survey.lua. */
typedef enum { INDEX_TUBES, INDEX_WORKERS, INDEX_SCHEDULED, INDEX_KINDS } Index;

typedef struct {
    Index index;
    SlotSet unread;
    unsigned slot;    /* SLOT_COUNT once all is read. */
    Buffer after;     /* The last name listed in that slot. */
    bool asks_always; /* Even of a slot without an index, so that Redis refuses if it has moved. */
} Survey;

/* All slots on a lone server, else those that the topology gives it. */
SlotSet slots_of_this_server(void);
SlotSet slots_of_all_servers(void);

/* Appends a few more names, perhaps none, as wire strings. They come from at most `most_slots`
 * slots; above 1, call this only from the pump. On failure it sets library_error() and stays at the
 * slot that failed. */
bool survey_advance(RedisModuleCtx *ctx, Survey *survey, size_t most_slots, Buffer *names);
/* Goes on, and leaves the current slot unread. */
void survey_skip_slot(Survey *survey);

/* The key that lists a slot's names, for string_free(), or NULL with library_error() set. */
RedisModuleString *survey_registry(RedisModuleCtx *ctx, Index index, unsigned slot);
