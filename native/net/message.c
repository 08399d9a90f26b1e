#include "net/message.h"

#include <stdlib.h>

#include "base/alloc.h"

Message *message_new(unsigned function) {
    Message *message = allocate(sizeof *message);
    message->function = function;
    return message;
}

Message *message_new_test(void) {
    static const char payload[] = "test msg";
    Message *message = message_new(0);
    buffer_append(&message->payload, payload, sizeof payload - 1);
    return message;
}

void message_free(Message *message) {
    buffer_free(&message->payload);
    free(message);
}
