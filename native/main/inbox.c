#include "main/inbox.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/mailbox.h"
#include "base/monotonic.h"

enum { TURN_US = 2000 };
/* Redis looks at a new timer at once only if it is the earliest. Behind one that is already due, it
 * would wait a millisecond with it. */
enum { OVERDUE_MS = -1000 };

typedef struct {
    Letter letter;
    InboxTask *task;
    void *data;
} Posting;

static Mailbox mailbox = MAILBOX_EMPTY;
static RedisModuleCtx *context;
static bool is_scheduled;

static void schedule(void *unused);

static void run_tasks(RedisModuleCtx *ctx, void *unused) {
    int64_t end = monotonic_us() + TURN_US;
    bool is_late = false;
    for (Letter *letter; !is_late && (letter = mailbox_take(&mailbox));) {
        Posting *posting = (Posting *)letter;
        RedisModule_SelectDb(ctx, 0);
        posting->task(ctx, posting->data);
        free(posting->data);
        free(posting);
        is_late = monotonic_us() > end;
    }
    is_scheduled = false;
    /* Going round by the one-shot lets clients in first. */
    if (is_late) RedisModule_EventLoopAddOneShot(schedule, unused);
}

/* A one-shot may not call Lua on 7.0, so it starts a timer, which fires in the same iteration. */
static void schedule(void *unused) {
    if (!is_scheduled) RedisModule_CreateTimer(context, OVERDUE_MS, run_tasks, unused);
    is_scheduled = true;
}

static bool put(InboxTask *task, void *data) {
    Posting *posting = allocate(sizeof *posting);
    *posting = (Posting){.task = task, .data = data};
    return mailbox_put(&mailbox, &posting->letter);
}

void inbox_start(RedisModuleCtx *detached) {
    context = detached;
}

void inbox_post(InboxTask *task, void *data) {
    if (put(task, data)) RedisModule_EventLoopAddOneShot(schedule, NULL);
}

void inbox_post_quietly(InboxTask *task, void *data) {
    put(task, data);
    schedule(NULL);
}
