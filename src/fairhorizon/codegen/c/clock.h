/* A monotonic clock in seconds, for compiled loops that stop by a deadline. */
#ifdef _WIN32
#include <windows.h>
__declspec(dllexport) double fh_now(void) {
    LARGE_INTEGER ticks, frequency;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&frequency);
    return (double)ticks.QuadPart / frequency.QuadPart;
}
#else
#include <time.h>
__attribute__((visibility("default"))) double fh_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}
#endif
