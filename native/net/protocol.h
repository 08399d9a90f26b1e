/* The commands that a link sends, and how it reads an error in reply. */
#pragma once

#include "net/connection.h"

/* Returns whether there was a password to send. */
bool protocol_send_auth(Connection *connection, const Topology *topology, const Node *node,
                        const Credentials *credentials);
void protocol_send_topology(Connection *connection, const Topology *topology, const Node *node);
void protocol_send_hello(Connection *connection);
void protocol_send_message(Connection *connection, const ShardId *my_id, const Message *message);

bool protocol_is_error(const redisReply *reply, const char *code);
/* "it refused `what`: ...", on one line, for free(). If the command had a secret, which a peer
 * might quote, only the error's code is kept. */
char *protocol_refusal(const redisReply *reply, const char *what, bool had_secret);
