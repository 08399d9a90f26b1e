#include "main/access.h"

#include "main/text.h"

RedisModuleString *access_caller(RedisModuleCtx *ctx) {
    RedisModuleString *name = RedisModule_GetCurrentUserName(ctx);
    RedisModuleString *copy = string_of(bytes_of(name));
    RedisModule_FreeString(ctx, name);
    return copy;
}

bool access_allows(RedisModuleString *user, const char *command, Bytes tube) {
    RedisModuleUser *found = RedisModule_GetModuleUserFromUserName(user);
    if (!found) return false;
    /* Asking about the key alone would accept a selector that grants it for other commands. */
    RedisModuleString *words[] = {string_of(word_of(command)), string_of(tube)};
    bool allowed = RedisModule_ACLCheckCommandPermissions(found, words, 2) == REDISMODULE_OK;
    string_free(words[0]);
    string_free(words[1]);
    RedisModule_FreeModuleUser(found);
    return allowed;
}
