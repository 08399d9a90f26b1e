#include "main/line.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "generated.h"
#include "main/haul.h"
#include "main/text.h"

/* How often one reply may change tube or priority. It bounds the time that a turn takes. */
enum { MOST_PORTIONS = 100 };
enum { OFFERS_A_STEP = 100 };

struct Seat {
    Waiter *waiter;
    Tube *tube;
    Offer offer;
    TAILQ_ENTRY(Seat) link;
};

struct Waiter {
    Wish wish; /* Without its tubes, and with its own copy of the worker. */
    Task turn; /* Planned on joining, and after yielding. */
    bool pushes_ahead;
    bool looked; /* Whether it has asked all its tubes. Since then, `has_work` tells of changes. */
    WaiterDone *done;
    void *owner;
    size_t seat_count, prepared;
    Seat seats[];
};

static char last_error[1024];

static bool offer_precedes(const Offer *offer, const Offer *other) {
    return offer->exists && (!other->exists || memcmp(offer->rank, other->rank, OFFER_LENGTH) < 0);
}

bool contest_enter(Contest *contest, const Offer *offer) {
    bool leads = offer_precedes(offer, &contest->best);
    if (leads)
        *contest = (Contest){.best = *offer, .runner_up = contest->best};
    else if (offer_precedes(offer, &contest->runner_up))
        contest->runner_up = *offer;
    return leads;
}

Offer offer_of(Bytes rank) {
    Offer offer = {.exists = rank.length == OFFER_LENGTH};
    if (offer.exists) memcpy(offer.rank, rank.data, OFFER_LENGTH);
    return offer;
}

uint32_t offer_priority(const Offer *offer) {
    Reader rank = {.rest = {(const char *)offer->rank, OFFER_LENGTH}};
    return offer->exists ? (uint32_t)wire_get_uint(&rank, 4) : UINT32_MAX;
}

/* Frees the answer, and returns its error or NULL. */
static const char *finish_step(Answer *answer) {
    bool failed = answer_kind(answer) == ANSWER_ERROR;
    if (failed) {
        Bytes text = answer_text(answer);
        (void)snprintf(last_error, sizeof last_error, "%.*s", (int)text.length, text.data);
    }
    answer_free(answer);
    return failed ? last_error : NULL;
}

static const char *ask_offer(RedisModuleCtx *ctx, Tube *tube, uint64_t now, Offer *offer) {
    if (tubes_knows_offer(tube, now)) {
        *offer = tube->offer;
        return NULL;
    }
    tubes_keep_for_offer(tube);
    Answer answer = tubes_step(ctx, tube->name, OP_OFFER, NULL, 0);
    *offer = answer_kind(&answer) == ANSWER_BYTES ? offer_of(answer_text(&answer)) : (Offer){0};
    const char *error = finish_step(&answer);
    if (!error) tubes_remember_offer(tube, *offer);
    return error;
}

const char *line_best_offer(RedisModuleCtx *ctx, Bytes tubes, Offer *best) {
    const char *error = NULL;
    uint64_t now = clock_now();
    *best = (Offer){0};
    for (Reader reader = {.rest = tubes}; reader.rest.length > 0 && !reader.failed;) {
        Tube *tube = tubes_get(RedisModule_GetSelectedDb(ctx), wire_get_string(&reader));
        Offer offer;
        const char *refusal = ask_offer(ctx, tube, now, &offer);
        if (refusal) error = refusal;
        if (offer_precedes(&offer, best)) *best = offer;
    }
    return best->exists ? NULL : error;
}

static const char *take(RedisModuleCtx *ctx, Seat *seat, uint32_t least_urgent, unsigned *wanted,
                        Buffer *haul) {
    Buffer terms = {0};
    wire_put_uint(&terms, *wanted, 2);
    wire_put_uint(&terms, least_urgent, 4);
    wire_put_uint(&terms, haul->length, 4);
    wire_put_string(&terms, seat->waiter->wish.worker);
    RedisModuleString *word = string_of(buffer_bytes(&terms));
    Answer answer = tubes_step(ctx, seat->tube->name, OP_TAKE, &word, 1);
    if (answer_kind(&answer) == ANSWER_JOBS)
        *wanted -= haul_add(haul, bytes_of(seat->tube->name), &answer);
    string_free(word);
    buffer_free(&terms);
    return finish_step(&answer);
}

static bool is_first(const Seat *seat) {
    return TAILQ_FIRST(&seat->tube->line) == seat;
}

/* Fills in the seats' offers. A lone candidate at the head of its line need not be asked. */
static const char *gather_offers(RedisModuleCtx *ctx, Waiter *waiter) {
    const char *error = NULL;
    size_t candidates = 0;
    uint64_t now = clock_now();
    for (size_t i = 0; i < waiter->seat_count; i++) {
        Seat *seat = &waiter->seats[i];
        /* Once the head of a line has looked, `has_work` is right for everybody in it. */
        bool is_known = TAILQ_FIRST(&seat->tube->line)->waiter->looked;
        seat->offer = (Offer){.exists = !is_known || seat->tube->has_work};
        candidates += seat->offer.exists;
    }
    for (size_t i = 0; i < waiter->seat_count; i++) {
        Seat *seat = &waiter->seats[i];
        if (!seat->offer.exists || (candidates == 1 && is_first(seat))) continue;
        const char *refusal = ask_offer(ctx, seat->tube, now, &seat->offer);
        if (refusal) error = refusal;
    }
    return error;
}

static const char *collect(RedisModuleCtx *ctx, Waiter *waiter, Buffer *haul) {
    unsigned wanted = waiter->wish.count;
    for (int portions = 0; portions < MOST_PORTIONS; portions++) {
        Contest contest = {0};
        Seat *seat = NULL;
        for (size_t i = 0; i < waiter->seat_count; i++)
            if (contest_enter(&contest, &waiter->seats[i].offer)) seat = &waiter->seats[i];
        if (!seat) break;
        uint32_t least_urgent = offer_priority(&contest.runner_up);
        if (least_urgent > waiter->wish.least_urgent) least_urgent = waiter->wish.least_urgent;
        unsigned before = wanted;
        const char *refusal = take(ctx, seat, least_urgent, &wanted, haul);
        if (refusal) return refusal;
        if (wanted == 0 || wanted == before || !contest.runner_up.exists) break;
        seat->offer.exists = false;
        if (seat->tube->has_work) ask_offer(ctx, seat->tube, clock_now(), &seat->offer);
    }
    return NULL;
}

/* Whether one of its tubes has work and an earlier waiter. The earliest waiter of all never has to
 * yield, so somebody is always served. */
static bool must_yield(const Waiter *waiter) {
    for (size_t i = 0; i < waiter->seat_count && !waiter->pushes_ahead; i++) {
        const Seat *seat = &waiter->seats[i];
        if (seat->tube->has_work && seat->tube->serve.list && !is_first(seat)) return true;
    }
    return false;
}

/* Learns offers ahead of a first turn, a few at a time. Returns false if more are left. */
static bool prepare(RedisModuleCtx *ctx, Waiter *waiter) {
    if (waiter->pushes_ahead || waiter->seat_count - waiter->prepared <= OFFERS_A_STEP) return true;
    uint64_t now = clock_now();
    for (int asked = 0; asked < OFFERS_A_STEP && waiter->prepared < waiter->seat_count;) {
        Seat *seat = &waiter->seats[waiter->prepared++];
        asked += !tubes_knows_offer(seat->tube, now);
        ask_offer(ctx, seat->tube, now, &seat->offer);
    }
    return waiter->prepared == waiter->seat_count;
}

static void take_turn(RedisModuleCtx *ctx, void *data) {
    Waiter *waiter = data;
    Buffer haul = {0};
    pump_cancel(&waiter->turn);
    bool is_ready = !must_yield(waiter) && prepare(ctx, waiter);
    const char *error = is_ready ? gather_offers(ctx, waiter) : NULL;
    /* Asking for offers can reveal work, so the question is put again. */
    if (!is_ready || must_yield(waiter)) {
        pump_soon(&waiter->turn);
        return;
    }
    waiter->looked = true;
    const char *refusal = collect(ctx, waiter, &haul);
    if (refusal) error = refusal;
    if (haul.length == 0 && !error && !waiter->wish.once) return;
    WaiterDone *done = waiter->done;
    void *owner = waiter->owner;
    line_leave(waiter);
    done(ctx, owner, haul, haul.length ? NULL : error);
}

static void serve(RedisModuleCtx *ctx, void *owner) {
    Tube *tube = owner;
    if (!tube->has_work || tube->waiting == 0) return;
    /* Planned first: the turn may be the end of the tube's entry, which cancels this. */
    pump_soon(&tube->serve);
    take_turn(ctx, TAILQ_FIRST(&tube->line)->waiter);
}

bool line_leave_after_first_turn(Waiter *waiter) {
    waiter->wish.once |= !waiter->looked;
    return !waiter->looked;
}

void line_push_ahead(RedisModuleCtx *ctx, Waiter *waiter) {
    waiter->pushes_ahead = true;
    take_turn(ctx, waiter);
}

Waiter *line_join(const Wish *wish, WaiterDone *done, void *owner) {
    size_t names = wire_count_strings(wish->tubes);
    Waiter *waiter = allocate(sizeof *waiter + names * sizeof(Seat));
    waiter->wish = *wish;
    waiter->wish.tubes = (Bytes){0};
    waiter->wish.worker.data = copy_bytes(wish->worker.data, wish->worker.length);
    waiter->done = done;
    waiter->owner = owner;
    waiter->turn = (Task){.run = take_turn, .owner = waiter, .db = wish->db, .writes = true};
    for (Reader reader = {.rest = wish->tubes}; names > 0; names--) {
        Tube *tube = tubes_get(wish->db, wire_get_string(&reader));
        Seat *last = TAILQ_LAST(&tube->line, SeatList);
        if (last && last->waiter == waiter) continue;
        Seat *seat = &waiter->seats[waiter->seat_count++];
        *seat = (Seat){.waiter = waiter, .tube = tube};
        TAILQ_INSERT_TAIL(&tube->line, seat, link);
        tube->waiting++;
        tube->serve.run = serve;
    }
    pump_soon(&waiter->turn);
    return waiter;
}

void line_leave(Waiter *waiter) {
    pump_cancel(&waiter->turn);
    for (size_t i = 0; i < waiter->seat_count; i++) {
        Tube *tube = waiter->seats[i].tube;
        TAILQ_REMOVE(&tube->line, &waiter->seats[i], link);
        tube->waiting--;
        tubes_release_if_idle(tube);
    }
    free((void *)waiter->wish.worker.data);
    free(waiter);
}
