/* Redis checks a command's declared tube against the ACL. These check any other tube. */
#pragma once

#include "base/wire.h"
#include "main/redis_api.h"

/* The calling user's name, for string_free(). */
RedisModuleString *access_caller(RedisModuleCtx *ctx);

/* Whether the user could run `command` on this tube. A deleted user can run nothing. */
bool access_allows(RedisModuleString *user, const char *command, Bytes tube);
