#include "main/haul.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "generated.h"
#include "main/text.h"
#include "main/tubes.h"

enum { RETRY_MILLISECONDS = 100, MOST_TRIES = 100 };

/* The jobs of one tube and lease. */
typedef struct {
    Bytes tube;
    JobsHead head;
    Answer runs;
} Portion;

static bool next_portion(Reader *haul, Portion *portion) {
    portion->tube = wire_get_string(haul);
    portion->runs = answer_read(haul);
    portion->head = answer_jobs_head(&portion->runs);
    return !haul->failed && portion->head.count <= SPEC_MAX_BATCH;
}

size_t haul_add(Buffer *haul, Bytes tube, const Answer *answer) {
    Answer preview = *answer;
    size_t count = answer_jobs_head(&preview).count;
    if (count == 0) return 0;
    wire_put_string(haul, tube);
    answer_write(answer, haul);
    return count;
}

void haul_reply(RedisModuleCtx *ctx, Bytes haul) {
    Portion portion;
    size_t total = 0;
    for (Reader reader = {.rest = haul}; next_portion(&reader, &portion);)
        total += portion.head.count;
    RedisModule_ReplyWithArray(ctx, (long)total);
    for (Reader reader = {.rest = haul}; next_portion(&reader, &portion);)
        answer_reply_rows(ctx, &portion.runs, portion.head, portion.tube);
}

uint64_t haul_shortest_ttr(Bytes haul) {
    uint64_t shortest = UINT64_MAX;
    Portion portion;
    for (Reader reader = {.rest = haul}; next_portion(&reader, &portion);) {
        for (size_t seen = 0; seen < portion.head.count;) {
            JobRun run = answer_job_run(&portion.runs);
            if (run.ttr_milliseconds < shortest) shortest = run.ttr_milliseconds;
            seen += run.count;
        }
    }
    return shortest;
}

static bool unreserve(RedisModuleCtx *ctx, Portion *portion) {
    RedisModuleString *words[1 + SPEC_MAX_BATCH] = {string_of(portion->head.lease)};
    size_t count = 1;
    while (count <= portion->head.count) {
        JobRun run = answer_job_run(&portion->runs);
        for (size_t i = 0; i < run.count && count <= portion->head.count; i++)
            words[count++] = string_of_number(run.first_id + i);
    }
    RedisModuleString *tube = string_of(portion->tube);
    Answer answer = tubes_step(ctx, tube, OP_UNRESERVE, words, count);
    bool done = answer_kind(&answer) != ANSWER_ERROR;
    answer_free(&answer);
    string_free(tube);
    while (count > 0)
        string_free(words[--count]);
    return done;
}

typedef struct {
    Task task;
    Buffer haul;
    int tries;
} Return;

static void run_return(RedisModuleCtx *ctx, void *owner) {
    Return *returning = owner;
    Portion portion;
    bool done = true;
    for (Reader reader = {.rest = buffer_bytes(&returning->haul)}; next_portion(&reader, &portion);)
        done &= unreserve(ctx, &portion);
    /* If this server never can, the lease lapses wherever the tube now is. */
    if (!done && ++returning->tries < MOST_TRIES) {
        pump_after(&returning->task, RETRY_MILLISECONDS);
        return;
    }
    buffer_free(&returning->haul);
    free(returning);
}

void haul_return(int db, Buffer haul) {
    Return *returning = allocate(sizeof *returning);
    returning->haul = haul;
    returning->task =
        (Task){.run = run_return, .owner = returning, .db = db, .writes = true, .urgent = true};
    pump_soon(&returning->task);
}
