/* GROUP and its reducers. */
#pragma once

#include "exec/operator.h"

void group_take(Operator *op, Bytes record);
/* Frees what the cells point to, after writing the groups to `out` unless that is NULL. */
void group_finish(Operator *op, Batches *out);
