/* Restores a migration that a failover forgot.
 *
 * A Redis replica is not told that its primary is migrating a slot. Once promoted, it would accept
 * writes to a tube of which half the keys have left. So it first asks the other primaries whether
 * they hold keys of its slots, and marks those slots as migrating again. */
#pragma once

#include <stdbool.h>

#include "main/redis_api.h"

/* Call when this server's role has changed. */
void handover_begin(RedisModuleCtx *ctx);
/* While this holds, no tube may be touched. */
bool handover_is_pending(void);
void handover_start(void);
