/* The file in which a standalone server keeps the topology that CLUSTERSET gave it. */
#pragma once

#include "base/clusterset.h"

/* Replaces the file atomically, readable only by its owner, or removes it if `topology` is NULL.
 * Returns 0 or an errno. */
int topology_file_write(const char *path, const Topology *topology);
/* Gives a topology, an error, or neither if there is no such file. */
ClusterSet topology_file_read(const char *path);
