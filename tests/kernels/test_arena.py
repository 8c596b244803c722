"""The allocator of compiled passes, called from several threads at once."""

import shutil
import subprocess
from pathlib import Path

import pytest

import gyrotrack.kernels.native

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")

# Together the threads hold more than the arena has. Each marks its tables, and sees whether another wrote on them.
PROGRAM = """
#include <pthread.h>
#include "runtime.c"

static void *use(void *seed) {
    unsigned mark = (uintptr_t)seed, state = mark;
    Buffer tables[6] = {0};
    int64_t sizes[6] = {0}, wrong = 0;
    for (int turn = 0; turn < 600; turn++) {
        int i = rand_r(&state) % 6;
        for (int64_t at = 0; at < sizes[i]; at += HUGE_PAGE / 2) wrong += tables[i].data[at] != (char)(mark + i);
        sizes[i] = 1 + rand_r(&state) % (20 * HUGE_PAGE);
        if (!allocate(&tables[i], sizes[i], 1)) return (void *)1;
        wrong += (uintptr_t)tables[i].data % CACHE_LINE;
        for (int64_t at = 0; at < sizes[i]; at += HUGE_PAGE / 2) tables[i].data[at] = mark + i;
    }
    for (int i = 0; i < 6; i++) release(&tables[i]);
    return (void *)wrong;
}

int main(void) {
    pthread_t threads[4];
    for (uintptr_t i = 0; i < 4; i++) pthread_create(&threads[i], NULL, use, (void *)(10 * i + 1));
    for (int i = 0; i < 4; i++) {
        void *wrong;
        pthread_join(threads[i], &wrong);
        printf("%ld ", (long)wrong);
    }
    printf("%d", pages_in_use[0] || pages_in_use[1]);
}
"""


def test_tables_never_overlap_and_every_page_comes_back(tmp_path):
    source = Path(gyrotrack.kernels.native.__file__).parent
    (tmp_path / "constants.bin").touch()
    (tmp_path / "main.c").write_text(PROGRAM)
    build = ["cc", "-O1", "-I", source, "-include", "runtime.h", "main.c", "-pthread", "-lm", "-o", "main"]
    subprocess.run(build, cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "main", text=True) == "0 0 0 0 0"
