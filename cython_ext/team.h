/* A team of threads that lives for one call, so that a forked child never waits for threads it lacks.
 *
 * The caller, member 0, posts a phase of numbered tasks and works on them too. A task belongs to whoever
 * claims it first, and the caller waits only for claimed tasks. So a helper that gets no processor time
 * holds nobody up: the others do its share.
 *
 * A phase may last only microseconds, and each cache line that crosses between cores costs a tenth of one. So a
 * member leaves the others' claims alone unless they are late.
 */
#pragma once
#include <pthread.h>
#include <sched.h>

#include "watch.h"

enum { MOST_MEMBERS = 128, MOST_TASKS = 512 };

typedef void (*Task)(void *context, int64_t task, int member);
/* Each padding fills what precedes it up to 128 bytes, since a core fetches cache lines in pairs. */
typedef struct {
    atomic_ullong value;
    char own_cache_line[120];
} Counter;
typedef struct Team Team;
typedef struct {
    Counter finished; /* the tasks that this member has done, over all phases */
    Team *team;
    int member;
    pthread_t thread;
    char own_cache_line[104];
} Member;

/* Zeroed before its first use. */
struct Team {
    atomic_ullong posted; /* phase << 16 | tasks; no tasks means: go home */
    Task task;
    char own_cache_line[112];
    Counter claims[MOST_TASKS]; /* the last phase in which each task was claimed */
    Member members[MOST_MEMBERS];
    void *context;
    int size, started;
    char read_by_all[112];
    uint64_t phase, expected; /* these and the next are the caller's own */
    int helpers_were_late;
};

/* Turns of waiting after which the tasks that nobody has claimed are taken over. */
enum { PATIENCE = 64 };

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

static inline void report(Member *own, int64_t done) {
    uint64_t before = atomic_load_explicit(&own->finished.value, memory_order_relaxed);
    if (done) atomic_store_explicit(&own->finished.value, before + done, memory_order_release);
}

static inline int64_t first_task(const Team *team, uint64_t posted, int member) {
    return (uint32_t)(member * (posted & 0xffff)) / team->size;
}

/* A member's share is the same in every phase, so its data is in the member's cache. */
static inline void do_own_share(Team *team, uint64_t posted, int member) {
    int64_t last = first_task(team, posted, member + 1), done = 0;
    for (int64_t task = first_task(team, posted, member); task < last; task++)
        done += try_task(team, posted >> 16, task, member);
    report(&team->members[member], done);
}

/* Go through the others' shares from behind, and return whether anything was left. */
static inline int take_over(Team *team, uint64_t posted, int member) {
    int64_t tasks = posted & 0xffff, last = first_task(team, posted, member + 1), done = 0;
    for (int64_t task = first_task(team, posted, member) - 1 + tasks; task >= last; task--)
        done += try_task(team, posted >> 16, task % tasks, member);
    report(&team->members[member], done);
    return done > 0;
}

static void *help(void *argument) {
    Member *own = argument;
    Team *team = own->team;
    for (uint64_t seen = 0, posted;; seen = posted) {
        for (int64_t turns = 0; (posted = atomic_load(&team->posted)) == seen; idle(&turns))
            if (turns == 4 * PATIENCE) take_over(team, seen, own->member);
        if (!(posted & 0xffff)) return NULL;
        do_own_share(team, posted, own->member);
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
    team->size = members, team->context = context, team->expected = 0;
    atomic_store(&team->posted, 0);
    for (int member = 0; member < members; member++) team->members[member] = (Member){.team = team, .member = member};
    int started = 1;
    for (; started < members; started++) {
        Member *helper = &team->members[started];
        if (pthread_create(&helper->thread, NULL, help, helper)) break;
        send_elsewhere(helper->thread);
    }
    team->started = started;
}

static inline int all_finished(Team *team) {
    uint64_t finished = 0;
    for (int member = 0; member < team->started; member++) finished += atomic_load(&team->members[member].finished.value);
    return finished == team->expected;
}

/* Do tasks 0..tasks, at most MOST_TASKS, and return when all are done. */
static inline void run_tasks(Team *team, Task task, int64_t tasks, Watch *watch) {
    if (tasks == 1 || team->started == 1) {
        for (int64_t number = 0; number < tasks; number++) task(team->context, number, 0);
        return;
    }
    uint64_t posted = ++team->phase << 16 | tasks;
    team->task = task, team->expected += tasks;
    atomic_store_explicit(&team->posted, posted, memory_order_release);
    do_own_share(team, posted, 0);
    int64_t patience = team->helpers_were_late ? 0 : PATIENCE;
    team->helpers_were_late = 0;
    for (int64_t turns = 0; !all_finished(team);) {
        if (turns == patience && (team->helpers_were_late = take_over(team, posted, 0)) && all_finished(team)) return;
        if (idle(&turns)) look_for_signals(watch);
    }
}

static inline void dismiss_team(Team *team) {
    atomic_store(&team->posted, ++team->phase << 16);
    for (int member = 1; member < team->started; member++) pthread_join(team->members[member].thread, NULL);
}

/* Start fetching the first cache lines of some memory that another core has, so that the misses overlap. */
enum { MOST_FETCHED = 4096 };

static inline void fetch_to_read(const void *start, int64_t bytes) {
    for (int64_t at = 0; at < bytes && at < MOST_FETCHED; at += 64) __builtin_prefetch((const char *)start + at);
}

static inline void fetch_to_write(const void *start, int64_t bytes) {
    for (int64_t at = 0; at < bytes && at < MOST_FETCHED; at += 64) {
#if defined(__x86_64__) /* where the compiler would write the instruction for reading */
        __asm__ volatile("prefetchw %0" : : "m"(((const char *)start)[at]));
#else
        __builtin_prefetch((const char *)start + at, 1);
#endif
    }
}
