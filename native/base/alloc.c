#include "base/alloc.h"

#include <stdlib.h>
#include <string.h>

static void *checked(void *memory) {
    if (!memory) abort();
    return memory;
}

void *allocate(size_t size) {
    return checked(calloc(1, size ? size : 1));
}

void *reallocate(void *memory, size_t size) {
    return checked(realloc(memory, size ? size : 1));
}

char *copy_bytes(const void *bytes, size_t length) {
    char *copy = checked(malloc(length + 1));
    if (length) memcpy(copy, bytes, length);
    copy[length] = '\0';
    return copy;
}
