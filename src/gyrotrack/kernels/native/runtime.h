/* What the written C relies on: memory, errors, and a few of Python's and torch's functions. */

#include <stdbool.h>
#include <stdint.h>
#include <tgmath.h>
#undef I

/* Memory that is freed when the last of its `users` lets go. Borrowed memory has none. */
typedef struct {
    char *data;
    int64_t *users;
} Buffer;

/* The texts that one call has formatted. */
typedef struct {
    int used;
    char space[4096];
} Texts;

/* A loop's body for the items from `start` to `stop`, given the addresses of the variables that it reads. */
typedef int Work(void **captured, int64_t start, int64_t stop);

/* Threads that share the loops of one call. It starts as zeros, but for the number of `threads` with the leader. */
typedef struct {
    int64_t threads;
    _Atomic int64_t is_over, status, left, unfinished;
    Work *work;
    void **captured;
    int64_t items, size, chunks;
} Team;

void lead(Team *team); /* this thread's loops are shared with the team from now on, or with none */
void help(Team *team); /* until the leader sets `is_over` */
int share_out(Work *work, void **captured, int64_t items, int64_t grain, bool even); /* as Python's `parallel` */

extern const char constants[];

bool allocate(Buffer *buffer, int64_t count, int64_t item_bytes);
void release(Buffer *buffer);
Buffer share(Buffer buffer);
Buffer borrow(const void *data);

const char *print(Texts *texts, const char *format, ...);
int failure(int code, const char *message); /* keeps the message for this thread, and returns the code */
const char *last_failure(void);

#define FAIL(code, message) do { status = failure(code, message); goto done; } while (0)
#define REQUIRE(condition) if (!(condition)) FAIL(GYROTRACK_INTERNAL, "a size or an index is out of range")
#define ALLOCATE(buffer, ...) if (!allocate(&buffer, __VA_ARGS__)) FAIL(GYROTRACK_NO_MEMORY, "out of memory")
/* Numba's functions return 0, or -2 for None. */
#define CALL(kernel, result, ...) \
    do { void *error; int code = kernel(result, &error, __VA_ARGS__); REQUIRE(code == 0 || code == -2); } while (0)

static inline int64_t least(int64_t a, int64_t b) { return b < a ? b : a; }
static inline double least_double(double a, double b) { return b < a ? b : a; }
static inline int64_t greatest(int64_t a, int64_t b) { return b > a ? b : a; }
static inline double greatest_double(double a, double b) { return b > a ? b : a; }

/* The C library's own would tie the result to its newest versions. */
#undef hypot
#define hypot(x, y) sqrt((double)(x) * (x) + (double)(y) * (y))

/* Python's % and //, which round down. */
#define FOR_TYPE(x, name) _Generic(x, float: name##_double, double: name##_double, default: name##_integer)
#define floor_remainder(a, b) FOR_TYPE((a) + (b), remainder)(a, b)
#define floor_divide(a, b) FOR_TYPE((a) + (b), quotient)(a, b)
static inline int64_t quotient_integer(int64_t a, int64_t b) {
    return b ? a / b - (a % b != 0 && (a < 0) != (b < 0)) : 0;
}
static inline int64_t remainder_integer(int64_t a, int64_t b) { return a - b * quotient_integer(a, b); }
static inline double remainder_double(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
static inline double quotient_double(double a, double b) { return rint((a - remainder_double(a, b)) / b); }

/* Keys that sort, without a sign, as these numbers do. Adding 0 makes -0 into 0, and NaN comes last. */
static inline uint64_t key_of_integer(int64_t x) { return (uint64_t)x ^ 1ULL << 63; }
static inline uint64_t key_of_double(double x) {
    union { double value; uint64_t bits; } same = {x == x ? x + 0.0 : NAN};
    return same.bits >> 63 ? ~same.bits : same.bits | 1ULL << 63;
}
static inline uint64_t key_of_float(float x) {
    union { float value; uint32_t bits; } same = {x == x ? x + 0.0f : NAN};
    return same.bits >> 31 ? ~same.bits : same.bits | 1U << 31;
}

/* The stable order of `count` keys. Both arrays are twice as long, for scratch space. */
void radix_sort(int64_t *keys, int64_t *order, int64_t count);

/* The rising eigenvalues of `count` symmetric n x n matrices, and their vectors as columns. Only the lower triangles
 * are read, and the matrices are overwritten. */
void diagonalise(int64_t count, int n, double *matrices, double *values, double *vectors);
