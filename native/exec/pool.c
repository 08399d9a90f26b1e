#include "exec/pool.h"

#include "base/thread.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static Mailbox jobs = {.lock = PTHREAD_MUTEX_INITIALIZER};
static long long wanted, started, unfinished;

static void *work(void *unused) {
    pthread_mutex_lock(&lock);
    while (started <= wanted) {
        PoolJob *job = (PoolJob *)mailbox_take(&jobs);
        if (!job) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        pthread_mutex_unlock(&lock);
        job->run(job);
        pthread_mutex_lock(&lock);
        unfinished--;
    }
    started--;
    /* This thread may have been woken for a job. */
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    return unused;
}

void pool_resize(long long threads) {
    pthread_mutex_lock(&lock);
    wanted = threads;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

void pool_post(PoolJob *job) {
    pthread_t thread;
    pthread_mutex_lock(&lock);
    if (started <= unfinished && started < wanted && thread_start(&thread, work)) {
        pthread_detach(thread);
        started++;
    }
    bool has_threads = started > 0;
    if (has_threads) {
        unfinished++;
        mailbox_put(&jobs, &job->letter);
    }
    pthread_mutex_unlock(&lock);
    if (has_threads)
        pthread_cond_signal(&changed);
    else
        job->run(job);
}
