/* SORT, TOP, and the merging of the shards' pages. */
#pragma once

#include "exec/operator.h"

void order_take(Operator *op, Bytes record);
/* Frees what the cells point to, after writing the records to `out` unless that is NULL. */
void order_finish(Operator *op, Batches *out);
