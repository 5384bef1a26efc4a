/* A team of threads that lives for one call, so that a forked child never waits for threads it lacks.
 *
 * The caller, member 0, posts a phase of numbered tasks and works on them too. A task belongs to whoever
 * claims it first, and the caller waits only for claimed tasks. So a helper that gets no processor time
 * holds nobody up: the others do its share.
 */
#pragma once
#include <pthread.h>
#include <sched.h>

#include "watch.h"

enum { MOST_MEMBERS = 128, MOST_TASKS = 512 };

typedef void (*Task)(void *context, int64_t task, int member);
typedef struct {
    atomic_ullong value;
    char own_cache_line[120];
} Counter;
typedef struct Team Team;
typedef struct {
    Team *team;
    int member;
    pthread_t thread;
} Helper;

/* Zeroed before its first use. */
struct Team {
    Task task;
    void *context;
    int members, started;
    Counter posted;             /* phase << 16 | tasks; no tasks means: go home */
    Counter finished;           /* tasks done, over all phases */
    uint64_t phase, expected;
    Counter claims[MOST_TASKS]; /* the last phase in which each task was claimed */
    Helper helpers[MOST_MEMBERS];
};

/* Spin while the wait is short, as it is between the phases of a round; then let others have the core. */
static inline int idle(int64_t *turns) {
    if (++*turns < 4000) {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("isb");
#endif
        return 0;
    }
    nanosleep(&(struct timespec){0, 20000}, NULL);
    return 1;
}

static inline int try_task(Team *team, uint64_t phase, int64_t task, int member) {
    unsigned long long last = atomic_load(&team->claims[task].value);
    if (last >= phase || !atomic_compare_exchange_strong(&team->claims[task].value, &last, phase)) return 0;
    team->task(team->context, task, member);
    return 1;
}

/* Each member starts on its own share, whose data is in its cache, and then takes the others' from behind. */
static inline void work_through(Team *team, uint64_t posted, int member) {
    int64_t tasks = posted & 0xffff, members = team->members, done = 0;
    int64_t first = member * tasks / members, last = (member + 1) * tasks / members;
    for (int64_t task = first; task < last; task++) done += try_task(team, posted >> 16, task, member);
    for (int64_t task = first - 1 + tasks; task >= last; task--)
        done += try_task(team, posted >> 16, task % tasks, member);
    if (done) atomic_fetch_add(&team->finished.value, done);
}

static void *help(void *argument) {
    Helper *helper = argument;
    for (uint64_t seen = 0, posted;; seen = posted) {
        for (int64_t turns = 0; (posted = atomic_load(&helper->team->posted.value)) == seen;) idle(&turns);
        if (!(posted & 0xffff)) return NULL;
        work_through(helper->team, posted, helper->member);
    }
}

/* Linux often queues a new thread behind its creator, above all in a virtual machine, and leaves it there for
 * longer than a call lasts. Barring the creator's core for a moment moves it to another. */
static inline void send_elsewhere(pthread_t thread) {
#if defined(__linux__) && defined(CPU_COUNT)
    cpu_set_t allowed, others;
    int here = sched_getcpu();
    if (here < 0 || sched_getaffinity(0, sizeof(allowed), &allowed)) return;
    others = allowed;
    CPU_CLR(here, &others);
    if (!pthread_setaffinity_np(thread, sizeof(others), &others))
        pthread_setaffinity_np(thread, sizeof(allowed), &allowed);
#endif
}

/* If the system refuses a thread, the team works on with those that it has. */
static inline void start_team(Team *team, int members, void *context) {
    team->members = members, team->context = context;
    atomic_store(&team->posted.value, 0);
    for (team->started = 1; team->started < members; team->started++) {
        Helper *helper = &team->helpers[team->started];
        *helper = (Helper){.team = team, .member = team->started};
        if (pthread_create(&helper->thread, NULL, help, helper)) break;
        send_elsewhere(helper->thread);
    }
}

/* Do tasks 0..tasks, at most MOST_TASKS, and return when all are done. */
static inline void run_tasks(Team *team, Task task, int64_t tasks, Watch *watch) {
    if (tasks == 1 || team->started == 1) {
        for (int64_t number = 0; number < tasks; number++) task(team->context, number, 0);
        return;
    }
    uint64_t posted = ++team->phase << 16 | tasks;
    team->task = task, team->expected += tasks;
    atomic_store(&team->posted.value, posted);
    work_through(team, posted, 0);
    for (int64_t turns = 0; atomic_load(&team->finished.value) < team->expected;)
        if (idle(&turns)) look_for_signals(watch);
}

static inline void dismiss_team(Team *team) {
    atomic_store(&team->posted.value, ++team->phase << 16);
    for (int member = 1; member < team->started; member++) pthread_join(team->helpers[member].thread, NULL);
}
