/* NETWORKTEST TIMEOUT: times a test message to every other primary. */
#pragma once

void round_trips_measure(long long timeout_ms, void *waiter);
