/* See runtime.h, which the compiler is told to include. */

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { CACHE_LINE = 64, HUGE_PAGE = 1 << 21, DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS };

__asm__(".pushsection .rodata\n.balign 64\n.globl constants\n.hidden constants\n"
        "constants: .incbin \"constants.bin\"\n.popsection");

static _Thread_local char last_message[1024];

/* The system clears each page that it hands out, which would be a tenth of an event's time. So large tables take runs of
 * huge pages from an arena while it has room. A bit marks each page in use. Those never used take no memory. */
enum { ARENA_WORDS = 2, WORD_PAGES = 64, ARENA_PAGES = ARENA_WORDS * WORD_PAGES };
static char arena_space[(ARENA_PAGES + 1L) * HUGE_PAGE];
static char *arena;
static _Atomic uint64_t pages_in_use[ARENA_WORDS];

/* The start of a block of memory. `run` has its bits in that `word` of `pages_in_use`, or is 0 outside the arena. */
typedef struct {
    int64_t users;
    uint64_t run;
    int word;
} Header;

__attribute__((constructor)) static void place_arena(void) {
    arena = arena_space + -(uintptr_t)arena_space % HUGE_PAGE;
    madvise(arena, (size_t)ARENA_PAGES * HUGE_PAGE, MADV_HUGEPAGE);
}

static Header *from_arena(int64_t pages) {
    if (pages >= WORD_PAGES) return NULL;
    for (int word = 0; word < ARENA_WORDS; word++)
        for (int first = 0; first + pages <= WORD_PAGES; first++) {
            uint64_t run = ((1ULL << pages) - 1) << first;
            for (uint64_t used = pages_in_use[word]; !(used & run);) {
                if (!atomic_compare_exchange_weak(&pages_in_use[word], &used, used | run)) continue;
                Header *block = (Header *)(arena + (size_t)(word * WORD_PAGES + first) * HUGE_PAGE);
                *block = (Header){1, run, word};
                return block;
            }
        }
    return NULL;
}

/* With `pages`, it is of so many huge pages, which make the first writes several times faster. */
static Header *from_system(size_t bytes, size_t pages) {
    Header *block = pages ? aligned_alloc(HUGE_PAGE, pages * HUGE_PAGE) : malloc(bytes);
    if (!block) return NULL;
    if (pages) madvise(block, pages * HUGE_PAGE, MADV_HUGEPAGE);
    *block = (Header){.users = 1};
    return block;
}

bool allocate(Buffer *buffer, int64_t count, int64_t item_bytes) {
    release(buffer);
    if (count < 0 || count > INT64_MAX / 2 / item_bytes) return false;
    size_t bytes = count * item_bytes + 3 * CACHE_LINE;
    size_t pages = bytes < HUGE_PAGE / 2 ? 0 : (bytes - 1) / HUGE_PAGE + 1;
    Header *block = pages ? from_arena(pages) : NULL;
    if (!block && !(block = from_system(bytes, pages))) return false;
    buffer->users = &block->users;
    buffer->data = (char *)(block + 1) + -(uintptr_t)(block + 1) % CACHE_LINE;
    return true;
}

void release(Buffer *buffer) {
    Header *block = (Header *)buffer->users;
    *buffer = borrow(NULL);
    if (!block || --block->users) return;
    if (block->run) pages_in_use[block->word] &= ~block->run;
    else free(block);
}

Buffer share(Buffer buffer) {
    if (buffer.users) ++*buffer.users;
    return buffer;
}

Buffer borrow(const void *data) { return (Buffer){(char *)data, NULL}; }

const char *print(Texts *texts, const char *format, ...) {
    char *text = texts->space + texts->used;
    va_list values;
    va_start(values, format);
    vsnprintf(text, sizeof texts->space - texts->used, format, values);
    va_end(values);
    texts->used = least(texts->used + strlen(text) + 1, sizeof texts->space - 1);
    return text;
}

int failure(int code, const char *message) {
    snprintf(last_message, sizeof last_message, "%s", message);
    return code;
}

const char *last_failure(void) { return last_message; }

void radix_sort(int64_t *signed_keys, int64_t *order, int64_t count) {
    uint64_t *keys = (uint64_t *)signed_keys;
    uint64_t differing = 0;
    for (int64_t i = 0; i < count; i++) {
        order[i] = i;
        differing |= keys[i] ^ keys[0];
    }
    int64_t from = 0; /* the half that holds the keys so far */
    for (int shift = 0; shift < 64 && differing >> shift; shift += DIGIT_BITS) {
        int64_t next[DIGITS] = {0};
        for (int64_t i = from; i < from + count; i++) next[(keys[i] >> shift) % DIGITS]++;
        for (int64_t digit = 0, start = count - from; digit < DIGITS; digit++) {
            start += next[digit];
            next[digit] = start - next[digit];
        }
        for (int64_t i = from; i < from + count; i++) {
            int64_t to = next[(keys[i] >> shift) % DIGITS]++;
            keys[to] = keys[i];
            order[to] = order[i];
        }
        from = count - from;
    }
    if (from) memcpy(order, order + from, count * sizeof *order);
}

/* Turns the lines p and q of a matrix, whose elements are `along` apart in a line, and its lines `across`. */
static void rotate(double *matrix, int n, int along, int across, int p, int q, double cosine, double sine) {
    for (int k = 0; k < n; k++) {
        double *x = matrix + k * along + p * across, *y = matrix + k * along + q * across, old_x = *x;
        *x = cosine * old_x - sine * *y;
        *y = sine * old_x + cosine * *y;
    }
}

/* Jacobi's method. Of the two rotations that clear an element, each step takes the one that sorts the diagonal. */
void diagonalise(int64_t count, int n, double *a, double *values, double *vectors) {
    enum { SWEEPS = 8 }; /* each squares the error, once it is small */
    for (; count--; a += n * n, values += n, vectors += n * n) {
        for (int p = 0; p < n; p++)
            for (int q = 0; q < n; q++) {
                vectors[p * n + q] = p == q;
                if (p < q) a[p * n + q] = a[q * n + p];
            }
        for (int sweep = 0; sweep < SWEEPS; sweep++)
            for (int p = 0; p < n; p++)
                for (int q = p + 1; q < n; q++) {
                    double angle = atan2(2 * a[p * n + q], a[q * n + q] - a[p * n + p]) / 2;
                    if (fabs(angle) < 1e-17) continue;
                    double cosine = cos(angle), sine = sin(angle);
                    rotate(a, n, n, 1, p, q, cosine, sine);
                    rotate(a, n, 1, n, p, q, cosine, sine);
                    rotate(vectors, n, n, 1, p, q, cosine, sine);
                }
        for (int p = 0; p < n; p++) values[p] = a[p * n + p];
    }
}
