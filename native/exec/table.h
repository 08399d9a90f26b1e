/* Numbers distinct keys from 0, in the order of their arrival. */
#pragma once

#include "base/wire.h"

/* Zero all but the seed, which keeps chosen keys from colliding. */
typedef struct {
    uint64_t seed;
    size_t count;
    Buffer keys, entries;
    uint32_t *places;
    size_t place_count;
} Table;

uint64_t hash_of(Bytes key, uint64_t seed);

/* The key's number. For a new key that is the count before the call. */
size_t table_add(Table *table, Bytes key);
bool table_has(const Table *table, Bytes key);
Bytes table_key(const Table *table, size_t number);
size_t table_memory(const Table *table);
/* Leaves it empty, with its seed. */
void table_clear(Table *table);
