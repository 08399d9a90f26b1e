#include "main/server.h"

#include "base/words.h"

enum { LOADING = REDISMODULE_CTX_LOADING | REDISMODULE_CTX_ASYNC_LOADING };

bool server_is_replica(RedisModuleCtx *ctx) {
    return RedisModule_GetContextFlags(ctx) & REDISMODULE_CTX_REPLICA;
}

bool server_is_loading(RedisModuleCtx *ctx) {
    return RedisModule_GetContextFlags(ctx) & LOADING;
}

bool server_data_is_foreign(RedisModuleCtx *ctx) {
    return RedisModule_GetContextFlags(ctx) & (REDISMODULE_CTX_REPLICA | LOADING);
}

char *server_info(RedisModuleCtx *ctx, const char *section, const char *field) {
    RedisModuleServerInfo *info = RedisModule_GetServerInfo(ctx, section);
    char *value = text_copy(RedisModule_ServerInfoGetFieldC(info, field));
    RedisModule_FreeServerInfo(ctx, info);
    return value;
}
