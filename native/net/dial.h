/* Turns a host and a port into a connected socket without blocking, trying each address in turn. */
#pragma once

typedef struct Dial Dial;

/* Gets a socket, or -1 and the cause. By then the dial is gone. Never runs inside dial_start. */
typedef void DialHandler(void *data, int fd, const char *cause);

Dial *dial_start(const char *host, unsigned port, DialHandler *handler, void *data);
void dial_cancel(Dial *dial);
