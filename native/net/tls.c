#include "net/tls.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <string.h>

#include "base/words.h"

static const char *reason(unsigned long error) {
    const char *text = ERR_reason_error_string(error);
    return text ? text : "unreadable or invalid";
}

/* Returns what could not be loaded, or NULL. */
static const char *load_files(SSL_CTX *context, const Credentials *from) {
    bool has_ca = from->ca_file || from->ca_directory;
    if (!(has_ca ? SSL_CTX_load_verify_locations(context, from->ca_file, from->ca_directory)
                 : SSL_CTX_set_default_verify_paths(context)))
        return "CA certificates";
    if (!from->cert_file || !from->key_file) return NULL;
    if (!SSL_CTX_use_certificate_chain_file(context, from->cert_file)) return "certificate";
    /* Without a password OpenSSL would ask for one on the terminal. */
    SSL_CTX_set_default_passwd_cb_userdata(context, from->key_password ? from->key_password : "");
    bool has_key = SSL_CTX_use_PrivateKey_file(context, from->key_file, SSL_FILETYPE_PEM);
    SSL_CTX_set_default_passwd_cb_userdata(context, NULL);
    return has_key ? NULL : "private key";
}

static bool is_name(const char *host) {
    struct in_addr address;
    return !strchr(host, ':') && inet_pton(AF_INET, host, &address) != 1;
}

SSL *tls_session(const Credentials *credentials, const char *host, char **cause) {
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    const char *missing = context ? load_files(context, credentials) : "library";
    SSL *session = missing ? NULL : SSL_new(context);
    if (session) {
        SSL_set_min_proto_version(session, TLS1_2_VERSION);
        SSL_set_verify(session, SSL_VERIFY_PEER, NULL);
        if (is_name(host)) SSL_set_tlsext_host_name(session, host);
    } else {
        *cause = text_printf("cannot load our TLS %s: %s", missing ? missing : "session",
                             reason(ERR_peek_error()));
    }
    ERR_clear_error();
    SSL_CTX_free(context);
    return session;
}

char *tls_explain(const SSL *session, unsigned long error) {
    long verdict = SSL_get_verify_result(session);
    if (verdict != X509_V_OK)
        return text_printf("its TLS certificate is not trusted: %s",
                           X509_verify_cert_error_string(verdict));
    return text_printf("TLS failed: %s", reason(error));
}
