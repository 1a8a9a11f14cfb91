// What the pool needs of the system's threads, on Windows and on POSIX.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// As on Windows. macOS would give a thread 512 KB, and musl 128 KB.
enum { THREAD_STACK_BYTES = 1 << 20 };

#ifdef _WIN32

#define WIN32_LEAN_AND_MEAN
#include <process.h>
#include <windows.h>
#include <xmmintrin.h>

typedef SRWLOCK mutex;
typedef CONDITION_VARIABLE condition;
#define mutex_init InitializeSRWLock
#define mutex_lock AcquireSRWLockExclusive
#define mutex_unlock ReleaseSRWLockExclusive
#define condition_init InitializeConditionVariable
#define condition_wait(c, m) SleepConditionVariableSRW(c, m, INFINITE, 0)
#define condition_wake_one WakeConditionVariable
#define condition_wake_all WakeAllConditionVariable

// _Thread_local needs the compiler's runtime, which this build goes without.
typedef DWORD thread_slot;
#define thread_slot_init(slot) ((*(slot) = TlsAlloc()) != TLS_OUT_OF_INDEXES)
#define thread_slot_get TlsGetValue
#define thread_slot_set TlsSetValue

// MinGW's fenv_t is not that of Microsoft's library. All arithmetic here obeys this register.
typedef unsigned float_modes;
#define float_modes_get(modes) (*(modes) = _mm_getcsr())
#define float_modes_set(modes) _mm_setcsr(*(modes))

#define thread_yield SwitchToThread
#define call_after_fork(function) true

static inline double seconds_now(void) {
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (double)ticks.QuadPart / (double)per_second.QuadPart;
}

typedef void thread_result;
static inline bool thread_start(thread_result (*run)(void *)) {
    return _beginthread(run, THREAD_STACK_BYTES, NULL) != (uintptr_t)-1;
}

#else

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

typedef pthread_mutex_t mutex;
typedef pthread_cond_t condition;
#define mutex_init(m) pthread_mutex_init(m, NULL)
#define mutex_lock pthread_mutex_lock
#define mutex_unlock pthread_mutex_unlock
#define condition_init(c) pthread_cond_init(c, NULL)
#define condition_wait pthread_cond_wait
#define condition_wake_one pthread_cond_signal
#define condition_wake_all pthread_cond_broadcast

typedef pthread_key_t thread_slot;
#define thread_slot_init(slot) (pthread_key_create(slot, NULL) == 0)
#define thread_slot_get pthread_getspecific
#define thread_slot_set pthread_setspecific

typedef fenv_t float_modes;
#define float_modes_get fegetenv
#define float_modes_set fesetenv

// macOS's sched_yield lowers the thread's priority for a time slice, which outlasts any spin.
#ifndef __APPLE__
#define thread_yield sched_yield
#elif defined(__x86_64__)
#define thread_yield __builtin_ia32_pause
#else
#define thread_yield() __asm__ volatile("yield")
#endif

#define call_after_fork(function) (pthread_atfork(NULL, NULL, function) == 0)

static inline double seconds_now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// The thread blocks every signal, so that Ctrl-C reaches one that Python knows.
typedef void *thread_result;
static inline bool thread_start(thread_result (*run)(void *)) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    sigset_t all, previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    const bool started = pthread_create(&thread, &attributes, run, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return started;
}

#endif
