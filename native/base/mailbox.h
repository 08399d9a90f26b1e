/* A first-in-first-out queue from any thread to one reader. Waking the reader is up to the caller.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* The first member of whatever is posted. */
typedef struct Letter {
    struct Letter *next;
} Letter;

typedef struct {
    pthread_mutex_t lock;
    Letter *first;
    Letter *last;
} Mailbox;

/* Returns whether the mailbox was empty: only then does the reader need waking. */
bool mailbox_put(Mailbox *mailbox, Letter *letter);
/* The oldest letter, or NULL. A reader that stops before NULL must come back unasked. */
Letter *mailbox_take(Mailbox *mailbox);
