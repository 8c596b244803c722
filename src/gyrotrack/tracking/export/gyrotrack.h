/* The tracker ${model}, exported by gyrotrack ${version} for the CPU ${cpu}.
 *
 * Every call is thread-safe, works on the calling thread alone, and keeps no pointer that it is given. A call that
 * fails returns a negative code and writes to none of its arrays.
 */

#ifndef GYROTRACK_H
#define GYROTRACK_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define GYROTRACK_MAX_HITS ${max_hits}
/* The values beside x, y and z that this model needs of each hit, in the units of its training: ${extra_names} */
#define GYROTRACK_EXTRA_INPUTS ${extra_inputs}

enum {
    GYROTRACK_BAD_INPUT = -1, /* a null pointer, too many hits, a value that is not finite, an impossible option */
    GYROTRACK_UNSUITED = -2,  /* the model does not suit this event; the option `force` answers anyway */
    GYROTRACK_TOO_DENSE = -3, /* the hits make more combinations than a stage allows */
    GYROTRACK_NO_MEMORY = -4,
    GYROTRACK_NO_ROOM = -5,   /* there are more tracks, or shared hits, than their `capacity` */
    GYROTRACK_WRONG_CPU = -6, /* this CPU lacks instructions that the library was exported for */
    GYROTRACK_INTERNAL = -7   /* a fault of gyrotrack's */
};

/* Zeros mean the defaults, and so does a null pointer in place of the whole. */
typedef struct gyrotrack_options {
    const double *extra; /* hits x GYROTRACK_EXTRA_INPUTS, hit by hit; only finding reads them */
    double field_tesla;  /* the central field along z, with its sign; 0 means that of training, not none */
    double mass_gev;     /* that the fit takes every track to have; by default, the pion's */
    int force;           /* answer even if the model does not suit the event */
} gyrotrack_options;

/* The further tracks of hits that lie on several. The caller gives three arrays of `capacity` elements. */
typedef struct gyrotrack_shared {
    int64_t capacity;
    int64_t count; /* becomes the number of entries, even if there is no room for them */
    int64_t *hits; /* each one's place in `xyz` */
    int32_t *labels;
    float *probability;
} gyrotrack_shared;

/* A row of Tracker.fit, in mm, GeV and radians. A track that cannot be fitted has NaN. */
typedef struct gyrotrack_track {
${columns}
} gyrotrack_track;

/* Finds the tracks of one event. `xyz` holds x, y and z in mm, hit by hit. Each of the `labels` becomes its hit's
 * track, counted from 0, or -1 for none. Returns the number of tracks. */
int gyrotrack_find(const float *xyz, int64_t hits, int32_t *labels);

/* The same with options, the probability that each hit's label is right, and shared hits. Any of those may be null. */
int gyrotrack_find_with(const float *xyz, int64_t hits, const gyrotrack_options *options, int32_t *labels,
                        float *probability, gyrotrack_shared *shared);

/* Fits the tracks that `labels` give, from any finder; a negative one means no track. Writes one of `tracks` for each
 * label that is in use, in rising order, and returns their number. */
int gyrotrack_fit(const float *xyz, int64_t hits, const gyrotrack_options *options, const int32_t *labels,
                  gyrotrack_track *tracks, int64_t capacity);

/* Why this thread's last failed call did so, in UTF-8. The text lasts until the thread's next failure. */
const char *gyrotrack_last_error(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
