#include "base/mailbox.h"

bool mailbox_put(Mailbox *mailbox, Letter *letter) {
    letter->next = NULL;
    pthread_mutex_lock(&mailbox->lock);
    bool was_empty = !mailbox->first;
    *(was_empty ? &mailbox->first : &mailbox->last->next) = letter;
    mailbox->last = letter;
    pthread_mutex_unlock(&mailbox->lock);
    return was_empty;
}

Letter *mailbox_take(Mailbox *mailbox) {
    pthread_mutex_lock(&mailbox->lock);
    Letter *letter = mailbox->first;
    if (letter) mailbox->first = letter->next;
    pthread_mutex_unlock(&mailbox->lock);
    return letter;
}
