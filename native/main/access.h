/* Redis checks a command's declared tube against the ACL. These check any other tube. */
#pragma once

#include "base/wire.h"
#include "main/redis_api.h"

/* The calling user's name, for string_free(). */
RedisModuleString *access_caller(RedisModuleCtx *ctx);

/* Whether the user could run `command` on this tube. A deleted user can run nothing. */
bool access_allows(RedisModuleString *user, const char *command, Bytes tube);

/* The calling user's name and rules, without its passwords, for other shards to act under. */
void access_write_caller(RedisModuleCtx *ctx, Buffer *buffer);
/* A user with those rights, for FreeModuleUser(), or NULL if this server cannot follow the rules.
 * `name` borrows from the reader. */
RedisModuleUser *access_read_caller(Reader *reader, Bytes *name);

/* Whether the user could run this command, which has at most four words. */
bool access_permits(RedisModuleUser *user, const Bytes *words, size_t count);
/* Whether the user could run `command` on any tube at all. */
bool access_permits_everywhere(RedisModuleUser *user, const char *command);
