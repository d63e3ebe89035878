/* What this machine offers: instruction sets, and cores that the process may use. */
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "internal.h"

#define MAX_FEATURES 32

static const char *features[MAX_FEATURES];
static int feature_count;
static ash_word extensions;
bool ash_has_avx2;

static void add_feature(const char *name, bool is_present) {
    if (is_present) features[feature_count++] = name;
}

#if defined(__x86_64__)
#include <cpuid.h>

__attribute__((constructor)) static void find_features(void) {
    unsigned unused, basic = 0, structured = 0, extended = 0, saved = 0, more = 0, later = 0;
    __get_cpuid(1, &unused, &unused, &basic, &unused);
    __get_cpuid_count(7, 0, &unused, &structured, &more, &unused);
    __get_cpuid_count(7, 1, &later, &unused, &unused, &unused);
    __get_cpuid(0x80000001, &unused, &unused, &extended, &unused);
    /* Wide registers are usable only if the operating system saves them. */
    if (basic & bit_OSXSAVE) __asm__("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));
    bool ymm = (saved & 0x06) == 0x06, zmm = (saved & 0xe6) == 0xe6;

    add_feature("sse2", true);
    add_feature("cx16", basic & bit_CMPXCHG16B);
    add_feature("popcnt", basic & bit_POPCNT);
    add_feature("sahf", extended & bit_LAHF_LM);
    add_feature("sse3", basic & bit_SSE3);
    add_feature("sse4.1", basic & bit_SSE4_1);
    add_feature("sse4.2", basic & bit_SSE4_2);
    add_feature("ssse3", basic & bit_SSSE3);
    add_feature("avx", ymm && (basic & bit_AVX));
    add_feature("avx2", ymm && (structured & bit_AVX2));
    add_feature("bmi", structured & bit_BMI);
    add_feature("bmi2", structured & bit_BMI2);
    add_feature("f16c", ymm && (basic & bit_F16C));
    add_feature("fma", ymm && (basic & bit_FMA));
    add_feature("lzcnt", extended & bit_LZCNT);
    add_feature("movbe", basic & bit_MOVBE);
    add_feature("avx512bw", zmm && (structured & bit_AVX512BW));
    add_feature("avx512cd", zmm && (structured & bit_AVX512CD));
    add_feature("avx512dq", zmm && (structured & bit_AVX512DQ));
    add_feature("avx512f", zmm && (structured & bit_AVX512F));
    add_feature("avx512vl", zmm && (structured & bit_AVX512VL));
    ash_has_avx2 = ash_cpu_has("avx2");
    if (ymm && (later & 1 << 4)) extensions |= ASH_AVX_VNNI; /* which older headers do not name */
    if (zmm && (more & bit_AVX512VNNI)) extensions |= ASH_AVX512_VNNI;
}
#elif defined(__aarch64__)
#include <sys/auxv.h>

__attribute__((constructor)) static void find_features(void) {
    add_feature("neon", true);
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) extensions |= ASH_ARM_DOT;
}
#endif

const char *ash_cpu_feature(int index) { return index < feature_count ? features[index] : NULL; }

ash_word ash_extensions(void) { return extensions; }

bool ash_cpu_has(const char *feature) {
    for (int i = 0; i < feature_count; i++)
        if (strcmp(features[i], feature) == 0) return true;
    return false;
}

/* Reads up to two integers from a file, and returns how many there were. */
static int read_integers(const char *folder, const char *name, long *first, long *second) {
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    int count = fscanf(file, "%ld %ld", first, second);
    fclose(file);
    return count;
}

static long cores_of_cgroup(const char *folder) {
    long quota, period, unused;
    bool is_limited = read_integers(folder, "cpu.max", &quota, &period) == 2 ||
                      (read_integers(folder, "cpu.cfs_quota_us", &quota, &unused) == 1 &&
                       read_integers(folder, "cpu.cfs_period_us", &period, &unused) == 1);
    return is_limited && quota > 0 && period > 0 ? ceil_div(quota, period) : LONG_MAX;
}

/* A quota on any ancestor applies too, and a container sees its own group as the root. */
static long cores_along(const char *root, const char *group) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s", root, group);
    long cores = cores_of_cgroup(folder);
    for (char *slash; (slash = strrchr(folder + strlen(root), '/'));) {
        *slash = '\0';
        cores = min_word(cores, cores_of_cgroup(folder));
    }
    return cores;
}

static long cores_by_quota(void) {
    FILE *file = fopen("/proc/self/cgroup", "re");
    if (!file) return LONG_MAX;
    long cores = LONG_MAX;
    char line[PATH_MAX / 2];
    while (fgets(line, sizeof line, file)) { /* ID:CONTROLLERS:GROUP */
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':');
        char *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = '\0';
        if (!*controllers) cores = min_word(cores, cores_along("/sys/fs/cgroup", group));
        for (char *name; (name = strsep(&controllers, ","));)
            if (strcmp(name, "cpu") == 0)
                cores = min_word(cores, cores_along("/sys/fs/cgroup/cpu", group));
    }
    fclose(file);
    return cores;
}

static long cores_by_affinity(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
    return sysconf(_SC_NPROCESSORS_ONLN);
}

static atomic_int thread_count = 1;
static _Atomic pid_t configured_process;

bool ash_configure_threads(void) {
    if (configured_process == getpid()) return true;
    const char *setting = getenv("ANYSHAPE_THREADS");
    long count;
    if (setting && *setting) {
        char *end;
        count = strtol(setting, &end, 10);
        if (count < 1 || end[strspn(end, " \t\r\n")]) return false;
    } else {
        count = min_word(cores_by_affinity(), cores_by_quota());
    }
    thread_count = max_word(1, min_word(count, MAX_THREADS));
    configured_process = getpid();
    return true;
}

int ash_thread_count(void) { return thread_count; }
