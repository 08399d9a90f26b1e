#include "main/cluster_nodes.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "main/text.h"

enum { EPOCH_FIELD = 6, FIRST_SLOT_FIELD = 8 };

typedef void LineReader(char *line, void *result);

static void read_lines(RedisModuleCtx *ctx, LineReader *read_line, void *result) {
    RedisModuleCallReply *reply = RedisModule_Call(ctx, "CLUSTER", "Ec", "NODES");
    Bytes table = bytes_of_reply(reply);
    char *text = copy_bytes(table.data, table.length), *rest;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        read_line(line, result);
    free(text);
    RedisModule_FreeCallReply(reply);
}

static void read_claim(char *line, void *result) {
    Claim *claim = result;
    if (!strstr(line, " myself,")) return;
    char *rest;
    int field = 0;
    for (char *word = strtok_r(line, " ", &rest); word;
         word = strtok_r(NULL, " ", &rest), field++) {
        if (field == EPOCH_FIELD) claim->epoch = strtoull(word, NULL, 10);
        claim->is_moving |= field >= FIRST_SLOT_FIELD && *word == '[';
        if (field < FIRST_SLOT_FIELD || *word == '[') continue;
        char *end;
        unsigned long first = strtoul(word, &end, 10);
        unsigned long last = *end == '-' ? strtoul(end + 1, NULL, 10) : first;
        for (unsigned long slot = first; slot <= last && slot < SLOT_COUNT; slot++)
            slots_toggle(&claim->slots, slot);
    }
}

Claim cluster_own_claim(RedisModuleCtx *ctx) {
    Claim claim = {0};
    read_lines(ctx, read_claim, &claim);
    return claim;
}

static void read_primary(char *line, void *ids) {
    ShardId id;
    bool is_primary = strstr(line, " master ") || strstr(line, " master,");
    bool has_failed = strstr(line, ",fail ") || strstr(line, ",fail,");
    if (is_primary && !has_failed && shard_id_parse((Bytes){line, strcspn(line, " ")}, &id))
        buffer_append(ids, &id, sizeof id);
}

Buffer cluster_other_primaries(RedisModuleCtx *ctx) {
    Buffer ids = {0};
    read_lines(ctx, read_primary, &ids);
    return ids;
}
