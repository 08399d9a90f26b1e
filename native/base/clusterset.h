/* The arguments of CLUSTERSET. */
#pragma once

#include "base/topology.h"

/* Where this shard's id stands among the words of the long form. */
enum { CLUSTERSET_MY_ID_INDEX = 5 };

/* Exactly one of `error` and `topology` is set, or neither for the short form. */
typedef struct {
    char *error;        /* Quotes no word that failed to parse, since any might be a password. */
    Topology *topology; /* The long form. */
    char *password;     /* The short form's AUTH, if it has one. */
} ClusterSet;

/* Parses the words after the command's name. */
ClusterSet clusterset_parse(const Bytes *words, size_t count);
/* Parses the same from wire strings, as a Topology keeps them. */
ClusterSet clusterset_decode(Bytes encoded);
void clusterset_free(ClusterSet *parsed);
