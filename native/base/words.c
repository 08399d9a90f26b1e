#include "base/words.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"

Bytes word_of(const char *text) {
    return (Bytes){text, strlen(text)};
}

bool word_is(Bytes word, const char *keyword) {
    return word.length == strlen(keyword) && strncasecmp(word.data, keyword, word.length) == 0;
}

bool word_to_uint(Bytes word, uint64_t most, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < word.length; i++) {
        unsigned digit = (unsigned)(word.data[i] - '0');
        if (digit > 9 || digit > most || *value > (most - digit) / 10) return false;
        *value = *value * 10 + digit;
    }
    return word.length > 0;
}

bool word_is_visible(Bytes word) {
    for (size_t i = 0; i < word.length; i++)
        if (word.data[i] <= ' ' || word.data[i] > '~') return false;
    return true;
}

char *text_printf(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);

    char *text = allocate(size);
    va_start(arguments, format);
    (void)vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

char *text_copy(const char *text) {
    return text ? copy_bytes(text, strlen(text)) : NULL;
}

bool text_equal(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}
