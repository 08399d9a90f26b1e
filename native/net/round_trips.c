#include "net/round_trips.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/monotonic.h"
#include "base/words.h"
#include "net/loop.h"
#include "net/peers.h"

typedef struct Measurement Measurement;

typedef struct {
    Measurement *measurement;
    bool is_open;
} Trip;

/* Lives until its last message is settled, which may be after the waiter has had the report. */
struct Measurement {
    void *waiter;
    Report *report; /* NULL once handed over. */
    struct event *timer;
    long long timeout_ms;
    int64_t deadline_us;
    size_t unsettled;
    Trip trips[]; /* One for each node in the report. */
};

static void hand_over(Measurement *measurement) {
    event_free(measurement->timer);
    loop_events.finished(measurement->waiter, measurement->report);
    measurement->report = NULL;
}

static void count_down(Measurement *measurement) {
    if (--measurement->unsettled) return;
    if (measurement->report) hand_over(measurement);
    free(measurement);
}

static void on_settled(const Message *message, const char *cause) {
    Trip *trip = message->observer;
    Measurement *measurement = trip->measurement;
    trip->is_open = false;
    if (measurement->report) {
        PeerReport *peer = &measurement->report->peers[trip - measurement->trips];
        peer->error = text_copy(cause);
        peer->round_trip_us = monotonic_us() - message->sent_at_us;
    }
    count_down(measurement);
}

static void on_timeout(evutil_socket_t fd, short what, void *data) {
    (void)fd, (void)what;
    Measurement *measurement = data;
    /* libevent's clock is coarse, and until the deadline a waiting message could still be sent. */
    if (monotonic_us() < measurement->deadline_us) {
        loop_set_timer(measurement->timer, 1);
        return;
    }
    Report *report = measurement->report;
    for (size_t i = 0; i < report->topology->node_count; i++) {
        if (!measurement->trips[i].is_open) continue;
        const Link *link = peers_find(&report->topology->nodes[i].id);
        const char *trouble = link ? link_trouble(link) : NULL;
        report->peers[i].error =
            text_printf("no answer within %lld ms%s%s", measurement->timeout_ms,
                        trouble ? "; before that, " : "", trouble ? trouble : "");
    }
    hand_over(measurement);
}

void round_trips_measure(long long timeout_ms, void *waiter) {
    Measurement *measurement = allocate(sizeof *measurement + peers_count() * sizeof(Trip));
    measurement->waiter = waiter;
    measurement->report = peers_report();
    measurement->timer = evtimer_new(loop_base, on_timeout, measurement);
    measurement->timeout_ms = timeout_ms;
    measurement->deadline_us = monotonic_us() + timeout_ms * 1000;
    measurement->unsettled = 1; /* This function's own share: a full outbox settles at once. */
    loop_set_timer(measurement->timer, timeout_ms);

    for (size_t i = 0; i < peers_count(); i++) {
        Link *link = peers_primary(i);
        if (!link) continue;
        measurement->trips[i] = (Trip){measurement, true};
        measurement->unsettled++;
        Message *message = message_new_test();
        message->deadline_us = measurement->deadline_us;
        message->on_settled = on_settled;
        message->observer = &measurement->trips[i];
        link_send(link, message);
    }
    count_down(measurement);
}
