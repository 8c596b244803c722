/* The calls of gyrotrack.h. They check what only C can get wrong, and then run what entries.py has written.
 * The compiler is told to include gyrotrack.h and runtime.h, and what CPU_SUFFICES means. */

#include <fenv.h>

int find_tracks(const float *, int64_t, const gyrotrack_options *, int32_t *, float *, gyrotrack_shared *);
int fit_tracks(const float *, int64_t, const gyrotrack_options *, const int32_t *, gyrotrack_track *, int64_t);

static const gyrotrack_options defaults;

static int check(const float *xyz, int64_t hits, const int32_t *labels) {
    if (!(CPU_SUFFICES))
        return failure(GYROTRACK_WRONG_CPU, "this CPU lacks instructions that the library needs; export it with --cpu");
    if (hits < 0) return failure(GYROTRACK_BAD_INPUT, "the number of hits is negative");
    if (hits > GYROTRACK_MAX_HITS) return failure(GYROTRACK_BAD_INPUT, "there are over GYROTRACK_MAX_HITS hits");
    if (hits && !(xyz && labels)) return failure(GYROTRACK_BAD_INPUT, "xyz or labels is a null pointer");
    return 0;
}

/* A host may trap on a division by zero, or round otherwise. Neither must reach us, nor our flags the host. */
static fenv_t own_arithmetic(void) {
    fenv_t hosts;
    fegetenv(&hosts);
    fesetenv(FE_DFL_ENV);
    return hosts;
}

int gyrotrack_find(const float *xyz, int64_t hits, int32_t *labels) {
    return gyrotrack_find_with(xyz, hits, 0, labels, 0, 0);
}

int gyrotrack_find_with(const float *xyz, int64_t hits, const gyrotrack_options *options, int32_t *labels,
                        float *probability, gyrotrack_shared *shared) {
    int status = check(xyz, hits, labels);
    if (status) return status;
    if (shared && shared->capacity && !(shared->capacity > 0 && shared->hits && shared->labels && shared->probability))
        return failure(GYROTRACK_BAD_INPUT, "an array of shared is a null pointer, or their capacity is negative");
    if (!options) options = &defaults;
    if (GYROTRACK_EXTRA_INPUTS && hits && !options->extra)
        return failure(GYROTRACK_BAD_INPUT, "this model needs each hit's extra inputs, which gyrotrack.h names");
    if (!GYROTRACK_EXTRA_INPUTS && options->extra)
        return failure(GYROTRACK_BAD_INPUT, "this model was trained on positions alone, and takes no extra inputs");
    fenv_t hosts = own_arithmetic();
    status = find_tracks(xyz, hits, options, labels, probability, shared);
    fesetenv(&hosts);
    return status;
}

int gyrotrack_fit(const float *xyz, int64_t hits, const gyrotrack_options *options, const int32_t *labels,
                  gyrotrack_track *tracks, int64_t capacity) {
    int status = check(xyz, hits, labels);
    if (status) return status;
    if (capacity < 0 || (capacity && !tracks))
        return failure(GYROTRACK_BAD_INPUT, "tracks is a null pointer, or its capacity is negative");
    fenv_t hosts = own_arithmetic();
    status = fit_tracks(xyz, hits, options ? options : &defaults, labels, tracks, capacity);
    fesetenv(&hosts);
    return status;
}

const char *gyrotrack_last_error(void) { return last_failure(); }

#ifdef WITH_TEAMS /* only for gyrotrack's own use: see `Library.team` */
#pragma GCC visibility push(default)

int64_t gyrotrack_team_bytes(void) { return sizeof(Team); }

void gyrotrack_lead(Team *team, int64_t threads) {
    team->threads = threads;
    lead(team);
}

void gyrotrack_help(Team *team) {
    fenv_t hosts = own_arithmetic();
    help(team);
    fesetenv(&hosts);
}

void gyrotrack_dismiss(Team *team) {
    team->is_over = true;
    lead(0);
}
#endif
