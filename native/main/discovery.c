/* This reads CLUSTER NODES because CLUSTER SLOTS crashes Valkey when no client is asking. Each line
 * is: id, address, flags, primary, ping, pong, epoch, link state, then slots and ranges of slots.
 */
#include "main/discovery.h"

#include <string.h>

#include "main/text.h"

enum { FIELDS_BEFORE_SLOTS = 8, HOST_SIZE = 256 };

/* Takes what comes before the first separator, or everything. */
static Bytes cut(Bytes *rest, char separator) {
    const char *end = memchr(rest->data, separator, rest->length);
    Bytes piece = {rest->data, end ? (size_t)(end - rest->data) : rest->length};
    size_t taken = piece.length + (end != NULL);
    *rest = (Bytes){rest->data + taken, rest->length - taken};
    return piece;
}

/* Returns false for anything else, such as the note on a slot that is moving. */
static bool read_range(Bytes field, SlotRange *range) {
    Bytes from = cut(&field, '-');
    uint64_t first = 0;
    uint64_t last = 0;
    bool is_range = word_to_uint(from, SLOT_COUNT - 1, &first) &&
                    word_to_uint(field.length ? field : from, SLOT_COUNT - 1, &last);
    range->first = (unsigned)first;
    range->last = (unsigned)last;
    return is_range;
}

static void add_line(RedisModuleCtx *ctx, Topology *topology, Bytes line) {
    SlotRange range;
    if (!shard_id_parse(cut(&line, ' '), &range.owner) || topology_find(topology, &range.owner))
        return;
    for (int field = 1; field < FIELDS_BEFORE_SLOTS; field++)
        cut(&line, ' ');
    bool has_slots = false;
    while (line.length) {
        if (!read_range(cut(&line, ' '), &range)) continue;
        topology_add_range(topology, range);
        has_slots = true;
    }

    /* The address in the line depends on who asks, and on settings that are meant for clients. */
    char host[HOST_SIZE] = "";
    int port = 0;
    bool has_address = RedisModule_GetClusterNodeInfo(ctx, range.owner.text, host, NULL, &port,
                                                      NULL) == REDISMODULE_OK;
    /* Replicas and empty primaries ask too, so their addresses are needed for the responses. */
    if (!has_slots && !has_address) return;
    Node *node = topology_add_node(topology, &range.owner);
    node->host = text_copy(host);
    node->port = (unsigned)port;
    node->is_primary = has_slots;
}

static Topology *build(RedisModuleCtx *ctx, Bytes lines) {
    Topology *topology = topology_new();
    shard_id_parse((Bytes){RedisModule_GetMyClusterID(), SHARD_ID_LENGTH}, &topology->my_id);
    while (lines.length)
        add_line(ctx, topology, cut(&lines, '\n'));
    if (topology_finish(topology) < 0) return topology;
    topology_release(topology);
    return NULL;
}

Topology *discovery_read(RedisModuleCtx *ctx) {
    RedisModuleCallReply *reply = RedisModule_Call(ctx, "CLUSTER", "c", "NODES");
    if (!reply) return NULL;
    bool is_table = RedisModule_CallReplyType(reply) == REDISMODULE_REPLY_STRING;
    Topology *topology = is_table ? build(ctx, bytes_of_reply(reply)) : NULL;
    RedisModule_FreeCallReply(reply);
    return topology;
}
