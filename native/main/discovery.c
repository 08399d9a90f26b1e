#include "main/discovery.h"

#include "base/words.h"

/* Valkey and Redis write at most 46 bytes, without always ending them. */
enum { HOST_SIZE = 256 };

/* Addresses come from the API: in CLUSTER SLOTS they depend on who asks, and on settings that are
 * meant for clients. A node that has lost its address keeps an empty one. */
static Node *add_node(RedisModuleCtx *ctx, Topology *topology, Bytes name) {
    ShardId id;
    if (!shard_id_parse(name, &id)) return NULL;
    Node *node = topology_add_node(topology, &id);
    if (node->host) return node;
    char host[HOST_SIZE] = "";
    int port = 0;
    RedisModule_GetClusterNodeInfo(ctx, id.text, host, NULL, &port, NULL);
    node->host = text_copy(host);
    node->port = (unsigned)port;
    return node;
}

static unsigned slot_at(RedisModuleCallReply *entry, size_t index) {
    return (unsigned)RedisModule_CallReplyInteger(RedisModule_CallReplyArrayElement(entry, index));
}

/* An entry is [first, last, [host, port, id, ...], replicas...]. */
static void add_range(RedisModuleCtx *ctx, Topology *topology, RedisModuleCallReply *entry) {
    RedisModuleCallReply *primary = RedisModule_CallReplyArrayElement(entry, 2);
    Bytes name = {0};
    name.data =
        RedisModule_CallReplyStringPtr(RedisModule_CallReplyArrayElement(primary, 2), &name.length);
    Node *node = add_node(ctx, topology, name);
    if (!node) return;
    node->is_primary = true;
    topology_add_range(topology, (SlotRange){node->id, slot_at(entry, 0), slot_at(entry, 1)});
}

static Topology *build(RedisModuleCtx *ctx, RedisModuleCallReply *slots) {
    Topology *topology = topology_new();
    Bytes my_name = {RedisModule_GetMyClusterID(), SHARD_ID_LENGTH};
    shard_id_parse(my_name, &topology->my_id);

    /* Replicas and empty primaries ask too, so their addresses are needed for the responses. */
    size_t count = 0;
    char **names = RedisModule_GetClusterNodesList(ctx, &count);
    for (size_t i = 0; i < count; i++)
        add_node(ctx, topology, (Bytes){names[i], SHARD_ID_LENGTH});
    RedisModule_FreeClusterNodesList(names);

    for (size_t i = 0; i < RedisModule_CallReplyLength(slots); i++)
        add_range(ctx, topology, RedisModule_CallReplyArrayElement(slots, i));
    if (topology_finish(topology) < 0) return topology;
    topology_release(topology);
    return NULL;
}

Topology *discovery_read(RedisModuleCtx *ctx) {
    RedisModuleCallReply *slots = RedisModule_Call(ctx, "CLUSTER", "c", "SLOTS");
    if (!slots) return NULL;
    bool is_table = RedisModule_CallReplyType(slots) == REDISMODULE_REPLY_ARRAY;
    Topology *topology = is_table ? build(ctx, slots) : NULL;
    RedisModule_FreeCallReply(slots);
    return topology;
}
