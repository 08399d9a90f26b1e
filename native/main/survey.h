/* Reads this server's tubes slot by slot, a page at a time. */
#pragma once

#include "base/wire.h"
#include "generated.h"
#include "main/pump.h"
#include "main/slot_set.h"

/* All slots on a lone server, else those that the topology gives it. */
SlotSet slots_of_this_server(void);

typedef struct {
    Bytes name;
    uint64_t due;
    bool exists; /* Not so for a dropped tube that is still being freed. */
    uint64_t jobs;
    Reader counters;
} TubeRow;

enum { COUNTER_WIDTH = 7 };

bool survey_next_row(Reader *rows, TubeRow *row);

typedef struct Survey Survey;

/* Fill in the first group, then call survey_begin(). */
struct Survey {
    int db;
    SlotSet unread; /* A slot stays in if it could not be read. */
    void (*on_rows)(Survey *survey, Bytes rows);
    /* `error` is the last one met, or NULL. This may free the survey. */
    void (*on_end)(RedisModuleCtx *ctx, Survey *survey, const char *error);
    void *owner;

    Task task;
    unsigned slot;
    Buffer after;
    char *error;
};

void survey_begin(Survey *survey);

/* The key that lists a slot's tubes, for string_free(), or NULL with library_error() set. */
RedisModuleString *survey_registry(RedisModuleCtx *ctx, unsigned slot);
