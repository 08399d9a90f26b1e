#define _GNU_SOURCE
#include "exec/operator.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/words.h"
#include "exec/group.h"
#include "exec/order.h"

enum { MOST_FAULTS = 16, LONGEST_FAULT = 1024 };

Operator operator_new(const Step *step, size_t shards, uint64_t seed) {
    Operator op = {step, shards, .table.seed = seed};
    for (size_t i = 0; step->kind == STEP_PARTITION && i < shards; i++)
        buffer_append(&op.cells, &(Buffer){0}, sizeof(Buffer));
    return op;
}

void operator_fault(Operator *op, Bytes error) {
    if (error.length > LONGEST_FAULT) error.length = LONGEST_FAULT;
    if (op->faults.count >= MOST_FAULTS && !table_has(&op->faults, error))
        error = word_of("other errors");
    size_t known = op->faults.count, number = table_add(&op->faults, error);
    if (number == known) buffer_append(&op->fault_counts, &(int64_t){0}, sizeof(int64_t));
    ((int64_t *)op->fault_counts.data)[number]++;
}

void operator_put_faults(const Operator *op, const char *shard, Buffer *records) {
    Bytes keyword = op->step->keyword, subject = op->step->subject;
    for (size_t i = 0; i < op->faults.count; i++) {
        char *step =
            text_printf("%.*s%s%.*s", (int)keyword.length, keyword.data, subject.data ? " " : "",
                        (int)subject.length, subject.data ? subject.data : "");
        record_put_head(records, VALUE_MAP, 4);
        record_put_text(records, "shard");
        record_put_text(records, shard);
        record_put_text(records, "step");
        record_put_text(records, step);
        record_put_text(records, "error");
        record_put_string(records, table_key(&op->faults, i));
        record_put_text(records, "count");
        record_put_integer(records, ((const int64_t *)op->fault_counts.data)[i]);
        free(step);
    }
}

static void put_value(Buffer *out, Bytes value) {
    buffer_append(out, value.data, value.length);
}

static void put_values(Buffer *out, const Fields *fields, Bytes record) {
    for (size_t i = 0; i < fields->count; i++)
        put_value(out, record_field(record, fields->names[i]));
}

void put_projection(Buffer *out, const Fields *fields, Bytes record) {
    record_put_head(out, VALUE_MAP, fields->count);
    for (size_t i = 0; i < fields->count; i++) {
        record_put_string(out, fields->names[i]);
        put_value(out, record_field(record, fields->names[i]));
    }
}

Bytes operator_key(Operator *op, Bytes record) {
    op->key.length = 0;
    put_values(&op->key, &op->step->fields, record);
    return buffer_bytes(&op->key);
}

void operator_store(Operator *op, Buffer *cell, Bytes value) {
    op->heap -= cell->capacity;
    if (value.length > cell->capacity)
        *cell = (Buffer){reallocate(cell->data, value.length), 0, value.length};
    cell->length = 0;
    put_value(cell, value);
    op->heap += cell->capacity;
}

Buffer *operator_accumulator(Operator *op, Bytes record) {
    size_t known = op->table.count, number = table_add(&op->table, operator_key(op, record));
    if (number == known) buffer_append(&op->cells, &(Buffer){0}, sizeof(Buffer));
    return (Buffer *)op->cells.data + number;
}

static bool equals_operand(const Step *step, Token value) {
    Token text = {VALUE_STRING, .string = step->operand};
    return token_compare(value, token_is_number(value) ? step->number : text) == 0;
}

static bool has_element(const Step *step, Bytes list) {
    Reader reader = {.rest = list};
    for (int64_t left = token_next(&reader).integer; left > 0 && !reader.failed; left--)
        if (equals_operand(step, token_of(record_next(&reader)))) return true;
    return false;
}

static bool passes(Operator *op, Bytes field) {
    const Step *step = op->step;
    Token value = token_of(field);
    Bytes text = value.string, sought = step->operand;
    if (value.type == VALUE_NIL) return step->test == TEST_NIL || step->test == TEST_NE;
    if (step->test >= TEST_NIL) return step->test == TEST_SET;
    if (step->test <= TEST_NE) return equals_operand(step, value) == (step->test == TEST_EQ);
    if (step->test == TEST_CONTAINS && value.type == VALUE_ARRAY) return has_element(step, field);

    bool is_text = value.type == VALUE_STRING;
    if (!is_text && (step->test > TEST_GE || !token_is_number(value) || !step->number.type)) {
        operator_fault(op, word_of("the field's type does not suit this test and value"));
        return false;
    }
    if (step->test == TEST_CONTAINS)
        return memmem(text.data, text.length, sought.data, sought.length);
    if (step->test == TEST_PREFIX)
        return text.length >= sought.length && memcmp(text.data, sought.data, sought.length) == 0;
    int order =
        token_compare(value, is_text ? (Token){VALUE_STRING, .string = sought} : step->number);
    if (order == 0) return step->test == TEST_LE || step->test == TEST_GE;
    return (order < 0) == (step->test <= TEST_LE);
}

static void partition(Operator *op, Bytes record, Batches *out) {
    /* The high bits, so that a shard's share still spreads over its tables. */
    size_t target = (hash_of(operator_key(op, record), op->table.seed) >> 32) % op->shards;
    Buffer *share = (Buffer *)op->cells.data + target;
    put_value(share, record);
    op->heap += record.length;
    if (share->length < BATCH_BYTES) return;
    op->heap -= share->length;
    batches_add(out, share, target);
}

void operator_take(Operator *op, Bytes record, Batches *out) {
    const Step *step = op->step;
    switch (step->kind) {
    case STEP_FILTER:
        if (passes(op, record_field(record, step->fields.names[0])))
            put_value(batches_end(out), record);
        break;
    case STEP_PROJECT:
        put_projection(batches_end(out), &step->fields, record);
        break;
    case STEP_ROWS:
    case STEP_PLUCK: {
        Buffer *end = batches_end(out);
        if (step->kind == STEP_ROWS) record_put_head(end, VALUE_ARRAY, step->fields.count);
        put_values(end, &step->fields, record);
        break;
    }
    case STEP_GROUP:
        group_take(op, record);
        break;
    case STEP_LIMIT:
        if (!operator_is_satisfied(op)) put_value(batches_end(out), record);
        break;
    case STEP_PARTITION:
        partition(op, record, out);
        break;
    default:
        order_take(op, record);
    }
    op->taken++;
}

bool operator_is_satisfied(const Operator *op) {
    return op->step->kind == STEP_LIMIT && op->taken >= op->step->limit;
}

/* For the steps whose cells are buffers of records. */
static void release_buffers(Operator *op, Batches *out) {
    Buffer *cells = (Buffer *)op->cells.data;
    for (size_t i = 0; i < op->cells.length / sizeof *cells; i++) {
        if (out && cells[i].length > 0)
            batches_add(out, &cells[i], op->step->kind == STEP_PARTITION ? i : 0);
        buffer_free(&cells[i]);
    }
}

/* Without `out`, only frees. */
void operator_finish(Operator *op, Batches *out) {
    if (op->step->kind == STEP_GROUP)
        group_finish(op, out);
    else if (op->step->kind == STEP_SORT || op->step->kind == STEP_PAGE)
        order_finish(op, out);
    else
        release_buffers(op, out);
    table_clear(&op->table);
    buffer_free(&op->cells);
    buffer_free(&op->key);
    op->heap = 0;
}

size_t operator_memory(const Operator *op) {
    return table_memory(&op->table) + op->cells.length + op->heap;
}

void operator_free(Operator *op) {
    operator_finish(op, NULL);
    buffer_free(&op->cursor);
    table_clear(&op->faults);
    buffer_free(&op->fault_counts);
}
