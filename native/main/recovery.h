/* Finds the tubes that have a time to wake at, among data that this server did not write itself. */
#pragma once

/* After loading, a promotion or SWAPDB. */
void recover_timers(void);
/* After a change of topology. */
void recover_timers_of_new_slots(void);
