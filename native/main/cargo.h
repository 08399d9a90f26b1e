/* Carries large bodies past Lua, which would hash and copy each one several times. Lua decides
 * where they go: see lua/cargo.lua. */
#pragma once

#include "main/tubes.h"

/* Replaces the large bodies among a copy of the call's words with stubs. */
void cargo_make_stubs(const Call *call, RedisModuleString **words);
void cargo_free_stubs(const Call *call, RedisModuleString **words);

/* Reads one such errand, and writes the body. Redis replicates that together with the call. */
void cargo_deliver(RedisModuleCtx *ctx, const Call *call, Reader *errand);

/* The body that a [key, field] in Lua's reply names, for string_free(). */
RedisModuleString *cargo_fetch(RedisModuleCtx *ctx, RedisModuleCallReply *place);
