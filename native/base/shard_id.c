#include "base/shard_id.h"

#include <string.h>

#include "base/words.h"

bool shard_id_parse(Bytes word, ShardId *id) {
    if (!word.length || word.length > SHARD_ID_LENGTH || !word_is_visible(word)) return false;
    size_t padding = SHARD_ID_LENGTH - word.length;
    memset(id->text, '0', padding);
    memcpy(id->text + padding, word.data, word.length);
    id->text[SHARD_ID_LENGTH] = '\0';
    return true;
}

bool shard_id_equal(const ShardId *a, const ShardId *b) {
    return memcmp(a->text, b->text, SHARD_ID_LENGTH) == 0;
}
