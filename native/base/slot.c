#include "base/slot.h"

#include <string.h>

/* CRC-16/XMODEM, with the polynomial's three terms folded into shifts of a whole byte. */
static uint16_t crc16(Bytes bytes) {
    uint16_t crc = 0;
    for (size_t i = 0; i < bytes.length; i++) {
        unsigned top = (crc >> 8) ^ (unsigned char)bytes.data[i];
        top ^= top >> 4;
        crc = (uint16_t)((unsigned)crc << 8 ^ top << 12 ^ top << 5 ^ top);
    }
    return crc;
}

static Bytes hashed_part(Bytes key) {
    const char *open = key.length ? memchr(key.data, '{', key.length) : NULL;
    if (!open) return key;
    const char *tag = open + 1;
    const char *close = memchr(tag, '}', key.length - (size_t)(tag - key.data));
    return close && close > tag ? (Bytes){tag, (size_t)(close - tag)} : key;
}

unsigned slot_of(Bytes key) {
    return crc16(hashed_part(key)) % SLOT_COUNT;
}
