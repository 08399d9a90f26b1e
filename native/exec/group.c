#include "exec/group.h"

#include "base/words.h"

/* One reducer's state in one group. A zeroed one has seen nothing. */
typedef union {
    struct {
        int64_t whole;
        double rest; /* Floats, and integers that would overflow. */
        bool is_float;
    } sum;
    Buffer value;
} Cell;

static bool is_sum(const Reducer *reducer) {
    return reducer->reduction <= REDUCE_SUM;
}

static Cell *cells_of(Operator *op, Bytes key) {
    static const Cell blank;
    size_t known = op->table.count, number = table_add(&op->table, key);
    size_t width = op->step->reducer_count;
    for (size_t i = 0; number == known && i < width; i++)
        buffer_append(&op->cells, &blank, sizeof blank);
    return width ? (Cell *)op->cells.data + number * width : NULL;
}

static void add(Cell *cell, Token number) {
    int64_t total;
    if (number.type != VALUE_FLOAT &&
        !__builtin_add_overflow(cell->sum.whole, number.integer, &total)) {
        cell->sum.whole = total;
        return;
    }
    cell->sum.rest += number.type == VALUE_FLOAT ? number.real : (double)number.integer;
    cell->sum.is_float = true;
}

static bool replaces(Reduction reduction, Bytes value, const Buffer *held) {
    if (token_of(value).type == VALUE_NIL) return false;
    if (held->length == 0) return true;
    if (reduction == REDUCE_FIRST) return false;
    int order = record_compare(value, buffer_bytes(held));
    return reduction == REDUCE_MIN ? order < 0 : order > 0;
}

static void reduce(Operator *op, const Reducer *reducer, Cell *cell, Bytes record, Bytes value) {
    if (reducer->reduction == REDUCE_COUNT) {
        cell->sum.whole++;
    } else if (reducer->reduction == REDUCE_SUM) {
        add(cell, token_of(value));
    } else if (reducer->reduction != REDUCE_SAMPLE) {
        if (replaces(reducer->reduction, value, &cell->value))
            operator_store(op, &cell->value, value);
    } else if (cell->value.length == 0) {
        put_projection(&cell->value, &reducer->fields, record);
        op->heap += cell->value.capacity;
    }
}

void group_take(Operator *op, Bytes record) {
    const Reducer *reducers = op->step->reducers;
    size_t count = op->step->reducer_count;
    Bytes values[MOST_REDUCERS];
    for (size_t i = 0; i < count; i++) {
        bool has_field = reducers[i].fields.count > 0;
        values[i] = has_field ? record_field(record, reducers[i].fields.names[0]) : record;
        if (reducers[i].reduction == REDUCE_SUM && token_of(values[i]).type > VALUE_FLOAT) {
            operator_fault(op, word_of("SUM met a value that is not a number"));
            return;
        }
    }
    Cell *cells = cells_of(op, operator_key(op, record));
    for (size_t i = 0; i < count; i++)
        reduce(op, &reducers[i], &cells[i], record, values[i]);
}

static void put_cell(Buffer *out, const Reducer *reducer, const Cell *cell) {
    if (is_sum(reducer) && cell->sum.is_float)
        record_put(out, (Token){VALUE_FLOAT, .real = cell->sum.rest + (double)cell->sum.whole});
    else if (is_sum(reducer))
        record_put_integer(out, cell->sum.whole);
    else if (cell->value.length > 0)
        buffer_append(out, cell->value.data, cell->value.length);
    else
        record_put(out, (Token){0});
}

static void put_keys(Buffer *out, const Step *step, Bytes key) {
    Reader values = {.rest = key};
    record_put_head(out, VALUE_MAP, step->fields.count + step->reducer_count);
    for (size_t i = 0; i < step->fields.count; i++) {
        Bytes value = record_next(&values);
        record_put_string(out, step->fields.names[i]);
        buffer_append(out, value.data, value.length);
    }
}

void group_finish(Operator *op, Batches *out) {
    const Step *step = op->step;
    if (out && step->fields.count == 0) cells_of(op, word_of(""));
    Cell *cell = (Cell *)op->cells.data;
    for (size_t group = 0; group < op->table.count; group++) {
        Buffer *end = out ? batches_end(out) : NULL;
        if (end) put_keys(end, step, table_key(&op->table, group));
        for (size_t i = 0; i < step->reducer_count; i++, cell++) {
            if (end) record_put_string(end, step->reducers[i].name);
            if (end) put_cell(end, &step->reducers[i], cell);
            if (!is_sum(&step->reducers[i])) buffer_free(&cell->value);
        }
    }
}
