/* The state of one step in one execution, and the built-in steps. One thread at a time uses it. */
#pragma once

#include "exec/batch.h"
#include "exec/plan.h"
#include "exec/table.h"

typedef struct {
    const Step *step;
    size_t shards;
    Table table;  /* Numbers the groups. */
    Buffer cells; /* What the kind of step keeps for each group, record or shard. */
    size_t heap;  /* Bytes that the cells point to. */
    Buffer key;   /* Scratch. */
    uint64_t taken;
    Buffer cursor; /* Of STEP_PAGE, if another page follows. */
    Table faults;
    Buffer fault_counts;
} Operator;

/* All shards must give the same seed. */
Operator operator_new(const Step *step, size_t shards, uint64_t seed);
/* These two are for the kinds of step that run on the pool. The second is for any with state. */
void operator_take(Operator *op, Bytes record, Batches *out);
void operator_finish(Operator *op, Batches *out);
/* Whether further records would make no difference. */
bool operator_is_satisfied(const Operator *op);
size_t operator_memory(const Operator *op);
void operator_free(Operator *op);

/* The values of the step's fields, joined. They last until the next call. */
Bytes operator_key(Operator *op, Bytes record);
/* The accumulator for this record's group, which is nil at first. */
Buffer *operator_accumulator(Operator *op, Bytes record);
/* Replaces a buffer among the cells. */
void operator_store(Operator *op, Buffer *cell, Bytes value);

void operator_fault(Operator *op, Bytes error);
/* Appends a record for each distinct fault. */
void operator_put_faults(const Operator *op, const char *shard, Buffer *records);

/* A map of these fields of a record. */
void put_projection(Buffer *out, const Fields *fields, Bytes record);
