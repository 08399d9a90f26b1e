#include "exec/order.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

typedef struct {
    uint64_t arrival;
    size_t key_length, record_length;
    bool descending;
    char bytes[]; /* The key, then the record. */
} Entry;

static Entry **entries_of(const Operator *op) {
    return (Entry **)op->cells.data;
}

static size_t count_of(const Operator *op) {
    return op->cells.length / sizeof(Entry *);
}

static size_t size_of(const Entry *entry) {
    return sizeof *entry + entry->key_length + entry->record_length;
}

static Bytes key_of(const Entry *entry) {
    return (Bytes){entry->bytes, entry->key_length};
}

static int compare_to(Bytes key, const Entry *entry) {
    int order = record_compare(key, key_of(entry));
    return entry->descending ? -order : order;
}

static int compare_entries(const void *left, const void *right) {
    const Entry *a = *(Entry *const *)left, *b = *(Entry *const *)right;
    int order = compare_to(key_of(a), b);
    return order ? order : (a->arrival > b->arrival) - (a->arrival < b->arrival);
}

static void sort(Operator *op) {
    if (count_of(op) > 1) qsort(entries_of(op), count_of(op), sizeof(Entry *), compare_entries);
}

static void keep_first(Operator *op, size_t count) {
    for (size_t i = count_of(op); i > count; i--) {
        op->heap -= size_of(entries_of(op)[i - 1]);
        free(entries_of(op)[i - 1]);
        op->cells.length -= sizeof(Entry *);
    }
}

void order_take(Operator *op, Bytes record) {
    uint64_t most = op->step->kind == STEP_SORT ? op->step->limit : 0;
    Bytes key = operator_key(op, record);
    /* After the first cut, the leading entries are sorted and the last of them is the one to beat.
     */
    if (most && op->taken >= 2 * most && compare_to(key, entries_of(op)[most - 1]) >= 0) return;
    Entry *entry = allocate(sizeof *entry + key.length + record.length);
    *entry = (Entry){op->taken, key.length, record.length, op->step->descending};
    memcpy(entry->bytes, key.data, key.length);
    memcpy(entry->bytes + key.length, record.data, record.length);
    buffer_append(&op->cells, &entry, sizeof(Entry *));
    op->heap += size_of(entry);
    if (count_of(op) != 2 * most) return;
    sort(op);
    keep_first(op, most);
}

/* Each shard has read past the limit or up to PAGE_BYTES, unless it ran out, so nothing is missing
 * before the cut. Records that share a cursor stay together. */
static void cut_page(Operator *op) {
    Entry **entries = entries_of(op);
    size_t count = count_of(op), length = 0, bytes = 0;
    while (length < count && ((length < op->step->limit && bytes < PAGE_BYTES) ||
                              compare_to(key_of(entries[length]), entries[length - 1]) == 0))
        bytes += entries[length++]->record_length;
    if (count > op->step->limit || bytes >= PAGE_BYTES)
        buffer_append(&op->cursor, entries[length - 1]->bytes, entries[length - 1]->key_length);
    keep_first(op, length);
}

void order_finish(Operator *op, Batches *out) {
    if (out) {
        sort(op);
        if (op->step->kind == STEP_PAGE)
            cut_page(op);
        else if (op->step->limit)
            keep_first(op, op->step->limit);
    }
    for (size_t i = 0; i < count_of(op); i++) {
        Entry *entry = entries_of(op)[i];
        if (out)
            buffer_append(batches_end(out), entry->bytes + entry->key_length, entry->record_length);
        free(entry);
    }
}
