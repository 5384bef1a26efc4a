/* Noticing Ctrl-C from inside a long kernel that has given up the GIL. */
#pragma once
#include <Python.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

/* Zeroed before use. Once `stopped` is set, the calling thread has a Python exception pending. */
typedef struct {
    atomic_int stopped;
    char own_cache_line[128]; /* all threads read the above; only the caller's touches the rest */
    int64_t work;
    double last_look;
} Watch;

static inline double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

static inline int is_stopped(Watch *watch) { return atomic_load_explicit(&watch->stopped, memory_order_relaxed); }

/* Run Python's signal handlers, at most ten times a second. Only for the thread that called the kernel. */
static inline void look_for_signals(Watch *watch) {
    double now = seconds_now();
    if (watch->last_look == 0) watch->last_look = now;
    if (now - watch->last_look < 0.1 || is_stopped(watch)) return;
    watch->last_look = now;
    PyGILState_STATE gil = PyGILState_Ensure();
    if (PyErr_CheckSignals() < 0) atomic_store(&watch->stopped, 1);
    PyGILState_Release(gil);
}

/* Whether to give up, asked after `work` more samples. The caller's own thread is member 0. */
static inline int interrupted(Watch *watch, int member, int64_t work) {
    if (member == 0 && (watch->work += work) > 1 << 19) {
        watch->work = 0;
        look_for_signals(watch);
    }
    return is_stopped(watch);
}

/* For Cython, which raises the pending exception on -1. */
static inline int raise_if_stopped(Watch *watch) { return -is_stopped(watch); }
