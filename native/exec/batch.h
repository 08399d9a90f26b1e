/* Queues of records, in pieces that are small enough to send or to work through in one go. */
#pragma once

#include "base/wire.h"

enum { BATCH_BYTES = 64 * 1024 };

typedef struct Batch {
    struct Batch *next;
    Buffer records;
    size_t target; /* The shard that it goes to, after RESHUFFLE. */
} Batch;

/* A zeroed one is empty. */
typedef struct {
    Batch *first, *last;
    size_t earlier_bytes; /* In all but the last. */
} Batches;

/* Where to write the next record. */
Buffer *batches_end(Batches *batches);
/* Takes over the buffer, and leaves it empty. */
void batches_add(Batches *batches, Buffer *records, size_t target);
void batches_move(Batches *to, Batches *from);
void batches_drop_first(Batches *batches);
void batches_free(Batches *batches);
size_t batches_bytes(const Batches *batches);
