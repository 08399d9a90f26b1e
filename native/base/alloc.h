/* Allocation that never returns NULL: like Redis itself, we stop when memory runs out. */
#pragma once

#include <stddef.h>

/* Zeroed memory, for free(). */
void *allocate(size_t size);
void *reallocate(void *memory, size_t size);
/* A copy of `length` bytes with a NUL after them, for free(). */
char *copy_bytes(const void *bytes, size_t length);
