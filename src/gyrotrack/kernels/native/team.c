/* Sharing a loop's chunks among threads that the caller lends. See runtime.h.
 *
 * The leader runs the pass. Helpers wait for chunks by spinning, since a loop may last less long than waking a thread.
 */

#include <sched.h>
#include <stdatomic.h>
#include <stddef.h>

enum { CHUNKS_PER_THREAD = 8 }; /* items differ in cost, so threads take chunks as they finish the last */

static _Thread_local Team *own_team; /* that this thread leads, and that is not at work */

void lead(Team *team) { own_team = team; }

/* The leader changes the loop only once all of its chunks are done, so it stays as it is for whoever has one. */
static bool take_chunk(Team *team) {
    int64_t left = team->left;
    if (!left) return false;
    if (!atomic_compare_exchange_weak(&team->left, &left, left - 1)) return true;
    int64_t start = (team->chunks - left) * team->size;
    int status = team->work(team->captured, start, least(start + team->size, team->items));
    if (status) team->status = status;
    team->unfinished--;
    return true;
}

void help(Team *team) {
    while (!team->is_over)
        if (!take_chunk(team)) sched_yield();
}

int share_out(Work *work, void **captured, int64_t items, int64_t grain, bool even) {
    Team *team = own_team;
    if (!team || items <= grain) {
        int64_t size = even ? grain : items;
        int status = 0;
        for (int64_t start = 0; start < items && !status; start += size)
            status = work(captured, start, least(start + size, items));
        return status;
    }
    team->work = work;
    team->captured = captured;
    team->items = items;
    team->size = even ? grain : grain * ((items - 1) / (grain * team->threads * CHUNKS_PER_THREAD) + 1);
    team->unfinished = team->chunks = (items - 1) / team->size + 1;
    team->left = team->chunks; /* last, since this sets the helpers going */
    own_team = NULL;
    while (team->unfinished)
        if (!take_chunk(team)) sched_yield();
    own_team = team;
    return team->status;
}
