/* The client side of TLS, with the server's own certificate files. */
#pragma once

#include <openssl/ssl.h>

#include "net/net.h"

/* A session that checks the peer's chain but not its name, as Redis's own links do. Reads the
 * files anew. On failure returns NULL and sets `cause`, for free(). */
SSL *tls_session(const Credentials *credentials, const char *host, char **cause);
/* What an OpenSSL error on this session means, for free(). */
char *tls_explain(const SSL *session, unsigned long error);
