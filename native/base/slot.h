/* Redis Cluster's hash slots. */
#pragma once

#include "base/wire.h"

enum { SLOT_COUNT = 16384 };

/* The slot of a key: that of its hash tag, if it has one. */
unsigned slot_of(Bytes key);
