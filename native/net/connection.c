#include "net/connection.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/bufferevent_ssl.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "base/alloc.h"
#include "base/words.h"
#include "net/dial.h"
#include "net/loop.h"
#include "net/tls.h"

enum { READ_CHUNK = 4096, MAX_REPLY = 64 * 1024, MAX_SINGLE_WRITE = 1024 * 1024 };

struct Connection {
    const ConnectionHandlers *handlers;
    void *data;
    Dial *dial;
    SSL *tls; /* Belongs to the stream, once there is one. */
    struct bufferevent *stream;
    struct evbuffer *staged; /* Commands from this turn of the loop, which leave in one write. */
    struct event *flush;
    size_t written;
    size_t drained_before;
    redisReader *reader;
    size_t unparsed;
    bool has_replied;
    bool is_reading;
    bool is_closed;
};

void connection_close(Connection *connection) {
    connection->is_closed = true;
    if (connection->is_reading) return;
    if (connection->dial) dial_cancel(connection->dial);
    if (connection->stream) {
        /* A forked child holds a copy of the socket, so closing alone would tell the peer nothing.
         */
        shutdown(bufferevent_getfd(connection->stream), SHUT_RDWR);
        bufferevent_free(connection->stream);
    } else {
        SSL_free(connection->tls);
    }
    event_free(connection->flush);
    evbuffer_free(connection->staged);
    redisReaderFree(connection->reader);
    free(connection);
}

/* Returns false if the bytes are not Redis replies of a sensible size. */
static bool parse(Connection *connection, const char *bytes, size_t length) {
    connection->unparsed += length;
    if (connection->unparsed > MAX_REPLY) return false;
    if (redisReaderFeed(connection->reader, bytes, length) != REDIS_OK) return false;
    while (!connection->is_closed) {
        void *reply = NULL;
        if (redisReaderGetReply(connection->reader, &reply) != REDIS_OK) return false;
        if (!reply) break;
        connection->unparsed = 0;
        connection->has_replied = true;
        connection->handlers->on_reply(connection->data, reply);
        freeReplyObject(reply);
    }
    return true;
}

static void on_readable(struct bufferevent *stream, void *data) {
    Connection *connection = data;
    char chunk[READ_CHUNK];
    bool is_valid = true;
    connection->is_reading = true;
    while (is_valid && !connection->is_closed) {
        size_t length = bufferevent_read(stream, chunk, sizeof chunk);
        if (!length) break;
        is_valid = parse(connection, chunk, length);
    }
    connection->is_reading = false;
    if (connection->is_closed)
        connection_close(connection);
    else if (!is_valid)
        connection->handlers->on_broken(connection->data, "it does not speak the Redis protocol");
}

static char *explain(Connection *connection, short what, int error) {
    if (connection->tls) {
        /* libevent mixes its own small codes, which belong to no library, with OpenSSL's. */
        for (unsigned long code; (code = bufferevent_get_openssl_error(connection->stream));)
            if (ERR_GET_LIB(code) == ERR_LIB_SSL) return tls_explain(connection->tls, code);
    }
    const char *how = what & BEV_EVENT_EOF || !error ? "closed by the peer" : strerror(error);
    if (connection->has_replied) return text_printf("connection lost: %s", how);
    return text_printf("connection lost before any reply: %s (%s)", how,
                       connection->tls ? "does it accept our TLS certificate?"
                                       : "does it expect TLS?");
}

static void on_event(struct bufferevent *stream, short what, void *data) {
    (void)stream;
    Connection *connection = data;
    if (!(what & (BEV_EVENT_EOF | BEV_EVENT_ERROR))) return;
    char *cause = explain(connection, what, errno);
    connection->handlers->on_broken(connection->data, cause);
    free(cause);
}

static void on_flush(evutil_socket_t fd, short what, void *data) {
    (void)fd, (void)what;
    Connection *connection = data;
    if (!connection->stream) return;
    struct evbuffer *output = bufferevent_get_output(connection->stream);
    /* Writing directly saves the three system calls of first waiting for the socket. An error
     * here comes up again when the stream writes the rest. */
    if (!connection->tls && !evbuffer_get_length(output))
        evbuffer_write(connection->staged, bufferevent_getfd(connection->stream));
    evbuffer_add_buffer(output, connection->staged);
}

static void on_dialled(void *data, int fd, const char *cause) {
    Connection *connection = data;
    connection->dial = NULL;
    if (fd < 0) {
        connection->handlers->on_broken(connection->data, cause);
        return;
    }
    int options = BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS;
    struct bufferevent *stream =
        connection->tls ? bufferevent_openssl_socket_new(loop_base, fd, connection->tls,
                                                         BUFFEREVENT_SSL_CONNECTING, options)
                        : bufferevent_socket_new(loop_base, fd, options);
    if (!stream) abort();
    connection->stream = stream;
    bufferevent_set_max_single_write(stream, MAX_SINGLE_WRITE);
    bufferevent_setcb(stream, on_readable, NULL, on_event, connection);
    bufferevent_enable(stream, EV_READ | EV_WRITE);
    event_active(connection->flush, 0, 0);
}

Connection *connection_open(const Node *node, const Credentials *credentials,
                            const ConnectionHandlers *handlers, void *data, char **cause) {
    SSL *tls = credentials->tls ? tls_session(credentials, node->host, cause) : NULL;
    if (credentials->tls && !tls) return NULL;
    Connection *connection = allocate(sizeof *connection);
    *connection = (Connection){
        .handlers = handlers,
        .data = data,
        .tls = tls,
        .staged = evbuffer_new(),
        .flush = event_new(loop_base, -1, 0, on_flush, connection),
        .reader = redisReaderCreate(),
        .dial = dial_start(node->host, node->port, on_dialled, connection),
    };
    return connection;
}

void connection_write(Connection *connection, const Bytes *words, size_t count) {
    struct evbuffer *staged = connection->staged;
    size_t before = evbuffer_get_length(staged);
    evbuffer_add_printf(staged, "*%zu\r\n", count);
    for (size_t i = 0; i < count; i++) {
        evbuffer_add_printf(staged, "$%zu\r\n", words[i].length);
        evbuffer_add(staged, words[i].data, words[i].length);
        evbuffer_add(staged, "\r\n", 2);
    }
    connection->written += evbuffer_get_length(staged) - before;
    event_active(connection->flush, 0, 0);
}

bool connection_is_established(const Connection *connection) {
    return connection->stream;
}

const char *connection_awaited(const Connection *connection) {
    if (!connection->stream) return "connection";
    return connection->tls && !SSL_is_init_finished(connection->tls) ? "TLS handshake" : "reply";
}

bool connection_is_draining(Connection *connection) {
    if (!connection->stream) return false;
    size_t waiting = evbuffer_get_length(bufferevent_get_output(connection->stream));
    size_t drained = connection->written - evbuffer_get_length(connection->staged) - waiting;
    bool has_moved = drained != connection->drained_before;
    connection->drained_before = drained;
    return waiting && has_moved;
}
