// OpenCL C has no portable clock. Where none is known, this counts, and its length is only rough.
ulong now(volatile ulong *count) {
#if defined(__NV_CL_C_VERSION)
    ulong time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
#elif defined(__x86_64__) && defined(__linux__)
    // clock_gettime(CLOCK_MONOTONIC_RAW), which is what PoCL stamps with.
    long time[2], call = 228;
    __asm__ volatile("syscall" : "+a"(call) : "D"(4L), "S"(time) : "rcx", "r11", "memory");
    return time[0] * 1000000000 + time[1];
#elif defined(cl_khr_kernel_clock)
    // The unit is up to the device. On Intel's CPU runtime it is the nanosecond.
    return clock_read_device();
#else
    return ++*count;
#endif
}

kernel void spin(ulong nanos) {
    volatile ulong count = 0;
    ulong start = now(&count);
    while (now(&count) - start < nanos) {
    }
}
