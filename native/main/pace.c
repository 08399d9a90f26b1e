#include "main/pace.h"

#include "base/monotonic.h"
#include "main/tubes.h"

enum { HEAD_START_MICROSECONDS = 10000, STINT_MICROSECONDS = 1000, IN_USE_MICROSECONDS = 100000 };

void pace_add_work(Pace *pace, int64_t microseconds) {
    pace->worked += microseconds;
    pace->unrested += microseconds;
    if (pace->worked < HEAD_START_MICROSECONDS || pace->unrested < STINT_MICROSECONDS) return;
    pace->unrested = 0;
    if (clock_now() - tubes_last_call() < IN_USE_MICROSECONDS)
        pace->rest_until = monotonic_us() + PACE_REST_MILLISECONDS * INT64_C(1000);
}

bool pace_must_rest(const Pace *pace) {
    return monotonic_us() < pace->rest_until;
}
