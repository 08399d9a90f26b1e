/* The libevent thread itself. Only loop_start and loop_post may be called from another thread. */
#pragma once

#include <event2/event.h>

#include "base/mailbox.h"
#include "net/net.h"

/* The first member of whatever is posted. It is freed after it has run. */
typedef struct LoopTask {
    Letter letter;
    void (*run)(struct LoopTask *task);
} LoopTask;

extern struct event_base *loop_base;
extern NetEvents loop_events;

/* The thread ends when the process exits or the module is unmapped. */
bool loop_start(void);
void loop_post(LoopTask *task);

struct timeval loop_interval(long long milliseconds);
void loop_set_timer(struct event *timer, long long milliseconds);
/* Frees the line. */
void loop_log(const char *level, char *line);
