/* What Lua answered: a reply script for each call (see lua/reply.lua), and the bodies they use. */
#pragma once

#include "base/wire.h"
#include "main/redis_api.h"

typedef struct {
    Reader script;
    /* Bodies come from Lua's reply or, if there is none, from wire strings. */
    RedisModuleCallReply *reply;
    RedisModuleCtx *ctx; /* Where the large bodies that the reply names are read. */
    size_t bodies_used;
    Reader wire_bodies;
    size_t repeats; /* How often the next script, which several calls share, has been played. */
    Buffer made;    /* Holds the script of a call that never reached Lua. */
} Answer;

/* What a RESERVE that has to get in line asked for. */
typedef struct {
    unsigned count;
    uint64_t timeout_milliseconds;
    size_t watched;
    Bytes worker;
} WaitPlan;

/* What a call that would rather wait for a job's end asked for. */
typedef struct {
    uint64_t id;
    uint64_t timeout_milliseconds;
} ParkPlan;

/* Jobs from one reservation, without their bodies. */
typedef struct {
    Bytes lease;
    size_t count;
} JobsHead;

typedef struct {
    uint64_t first_id;
    size_t count;
    size_t skip;
    uint64_t ttr_milliseconds, reserves, attempt;
} JobRun;

enum {
    ANSWER_ERROR = 'e',
    ANSWER_BYTES = 'b',
    ANSWER_JOBS = 'j',
    ANSWER_PARK = 'p',
    ANSWER_WAIT = 'w',
};

/* An answer in which each of `calls` calls failed. */
Answer answer_of_error(const char *error, size_t calls);
void answer_free(Answer *answer);

/* The kind of the next script. */
int answer_kind(const Answer *answer);

/* Leaves the script, which holds the reply for a caller that does not wait. */
ParkPlan answer_park_plan(const Answer *answer);

/* Each of these consumes the next script, which must be of the kind. */
void answer_reply(RedisModuleCtx *ctx, Answer *answer, Bytes tube);
Bytes answer_text(Answer *answer);
WaitPlan answer_wait_plan(Answer *answer);

/* A script of jobs is a head, then runs until its count is reached. */
JobsHead answer_jobs_head(Answer *answer);
JobRun answer_job_run(Answer *answer);
void answer_reply_rows(RedisModuleCtx *ctx, Answer *answer, JobsHead head, Bytes tube);

/* Copies the answer to a single call, to keep or to send. answer_read() borrows from the copy. */
void answer_write(const Answer *answer, Buffer *buffer);
Answer answer_read(Reader *reader);
