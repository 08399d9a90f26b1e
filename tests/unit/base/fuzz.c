/* Mutates valid topologies and feeds them to the parsers. The same seed gives the same inputs. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clusterset.h"
#include "base/words.h"

enum { MAX_WORDS = 64 };

static const char *const valid[] = {
    "HASHFUNC", "CRC16", "NUMSLOTS", "16384", "MYID", "1", "HASREPLICATION", "RANGES", "4",
    "SHARD", "1", "SLOTRANGE", "0", "99", "ADDR", "p@w@localhost:1", "UNIXADDR", "/s", "MASTER",
    "SHARD", "2", "SLOTRANGE", "100", "16383", "ADDR", "@[::1%lo]:65535", "MASTER",
    "SHARD", "3", "SLOTRANGE", "0", "99", "ADDR", "@127.0.0.1:2",
    "SHARD", "3", "ADDR", "@127.0.0.1:3", "MASTER"};
static const size_t valid_count = sizeof valid / sizeof *valid;

static size_t below(size_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(state >> 33) % limit;
}

/* A copy with no byte to spare, so that the sanitizer sees any read past its end. */
static Bytes tight_copy(Bytes bytes, bool damaged) {
    static const char awkward[] = "@:[]%{}-09\0\r\xff";
    size_t length = damaged && below(2) ? below(bytes.length + 1) : bytes.length;
    char *copy = malloc(length);
    memcpy(copy, bytes.data, length);
    if (damaged && length) copy[below(length)] = awkward[below(sizeof awkward - 1)];
    return (Bytes){copy, length};
}

static size_t mutate(Bytes *words) {
    size_t count = 0;
    size_t end = below(8) ? valid_count : below(valid_count);
    for (size_t i = 0; i < end && count < MAX_WORDS; i++) {
        size_t choice = below(100);
        if (choice == 0) continue;
        const char *word = choice == 1 ? valid[below(valid_count)] : valid[i];
        if (i == 0 && end < 4) word = "AUTH";
        words[count++] = tight_copy(word_of(word), choice == 2 || choice == 3);
        if (choice == 4) i--;
    }
    return count;
}

static void read_at_random(Bytes bytes) {
    Reader reader = {.rest = bytes};
    while (!reader.failed) {
        if (below(4))
            assert(slot_of(wire_get_string(&reader)) < SLOT_COUNT);
        else
            wire_get_uint(&reader, 1 + below(8));
        assert(reader.rest.data + reader.rest.length == bytes.data + bytes.length);
    }
}

static void check_accepted(const Topology *topology) {
    assert(topology_find(topology, &topology->my_id));
    const ShardId *owner = topology_owner(topology, (unsigned)below(SLOT_COUNT));
    assert(!owner || topology_find(topology, owner)->is_primary);

    for (int damaged = 0; damaged < 4; damaged++) {
        Bytes encoded = tight_copy(buffer_bytes(&topology->words), damaged);
        ClusterSet decoded = clusterset_decode(encoded);
        assert(topology_equal(topology, decoded.topology) || damaged);
        clusterset_free(&decoded);
        read_at_random(encoded);
        free((void *)encoded.data);
    }
}

int main(int argc, char **argv) {
    long rounds = argc > 1 ? atol(argv[1]) : 0;
    long accepted = 0;
    for (long round = 0; round < rounds; round++) {
        Bytes words[MAX_WORDS];
        size_t count = mutate(words);
        ClusterSet parsed = clusterset_parse(words, count);
        for (size_t i = 0; i < count; i++)
            free((void *)words[i].data);
        assert(!(parsed.error && (parsed.topology || parsed.password)));
        if (parsed.topology) check_accepted(parsed.topology);
        accepted += parsed.topology != NULL;
        clusterset_free(&parsed);
    }
    printf("%ld\n", accepted);
    return 0;
}
