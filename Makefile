# Each target sets up what it needs in .venv. For a GPU or another build of PyTorch, set TORCH.
PYTHON ?= python3
TORCH ?= torch==2.13.0
VENV ?= .venv
BIN := $(VENV)/bin

# A process for each core, each with one thread. A file's tests stay together, since they share fixtures.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 8 --dist loadfile
# The kernels' own tests, and the shipped models' answers, which pass through every kernel.
KERNEL_TESTS := tests/test_kernel_modes.py tests/kernels tests/nn tests/hypertrack tests/tracking/finding \
	tests/release/test_answers.py

.PHONY: demo test gpu-check examples test-bounds test-8-lanes lint benchmark docs clusterer-tracks

demo: $(VENV)/.base
	$(BIN)/gyrotrack demo

test: $(VENV)/.dev
	$(PYTEST) $(ARGS)

examples: $(VENV)/.dev
	$(PYTEST) --dist load -m examples tests/docs $(ARGS)

# Each of these compiles other machine code, so each has a cache of its own.
test-bounds: $(VENV)/.dev
	OMP_NUM_THREADS=1 NUMBA_CACHE_DIR=$(VENV)/cache/bounds NUMBA_BOUNDSCHECK=1 $(BIN)/pytest $(KERNEL_TESTS)

# For x86-64. Elsewhere 8 lanes are all there are, and `make test` covers them.
test-8-lanes: $(VENV)/.dev
	OMP_NUM_THREADS=1 NUMBA_CACHE_DIR=$(VENV)/cache/8-lanes NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma \
		$(BIN)/pytest $(KERNEL_TESTS)

# For a machine with a CUDA GPU: the tests that need one, and then the table of `docs/benchmarks.md`.
gpu-check: $(VENV)/.cuda
	$(PYTEST) --dist load -m gpu
	$(BIN)/python -m benchmarks gpu $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.base
	$(BIN)/python docs/write_commands.py > docs/commands.md
	$(BIN)/python docs/draw_stages.py docs/images

benchmark: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet '$(TORCH)'
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install --quiet --prefer-binary --editable '.[dask,dev,export,hls,simulate]'
	touch $@

$(VENV)/.cuda: $(VENV)/.dev
	$(BIN)/pip install --quiet --editable '.[cuda]'
	touch $@

# Trackers of the shipped presets, from nothing. Every line has its own seed, and none is the benchmark's or the demo's.
EVENTS ?= .benchmarks/training
TRACKERS = src/gyrotrack/presets/tracks
SIMULATE = $(BIN)/gyrotrack tracks simulate --overwrite

$(EVENTS)/.done: | $(VENV)/.dev
	$(SIMULATE) -o $(EVENTS)/a --seed 102 --events 80 --dead-modules 0.01
	$(SIMULATE) -o $(EVENTS)/b --seed 103 --events 24 --dead-modules 0.02
	$(SIMULATE) -o $(EVENTS)/c --seed 104 --events 16 --beam-length 5.5 --inefficiency 0.02
	$(SIMULATE) -o $(EVENTS)/d --seed 105 --events 8 --pileup 20
	$(SIMULATE) -o $(EVENTS)/e --seed 106 --events 8 --pileup 100 --beam-length 5.5
	$(SIMULATE) -o $(EVENTS)/f --seed 107 --events 8 --pileup 300
	touch $@

tracker-%: $(EVENTS)/.done
	sed '/^\[general\]$$/,/^$$/d' $(TRACKERS)/$*.toml > $(EVENTS)-$*.toml
	$(BIN)/gyrotrack tracks train $(EVENTS) --preset $(EVENTS)-$*.toml -o $(TRACKERS)/$* --overwrite

# Those that are shipped now: release 0.1.0's, which were made as above, fine-tuned on events with hard particles.
TUNING ?= .benchmarks/tuning

$(TUNING)/.done: | $(VENV)/.dev
	$(SIMULATE) -o $(TUNING)/a --seed 202 --events 20 --dead-modules 0.01 --hard-particles jets,electrons
	$(SIMULATE) -o $(TUNING)/b --seed 203 --events 10 --dead-modules 0.02 --hard-particles jets,electrons,decays
	$(SIMULATE) -o $(TUNING)/c --seed 204 --events 6 --beam-length 5.5 --inefficiency 0.02
	$(SIMULATE) -o $(TUNING)/d --seed 205 --events 4 --pileup 20 --hard-particles jets,electrons,decays
	$(SIMULATE) -o $(TUNING)/e --seed 207 --events 2 --pileup 300
	$(SIMULATE) -o $(TUNING)-reference --seed 7200 --events 4
	touch $@

tuned-%: $(TUNING)/.done
	git archive --prefix=$(TUNING)-start/$*/ da4d58b:$(TRACKERS)/$* | tar x
	sed '/^\[general\]$$/,/^$$/d' $(TRACKERS)/$*.toml > $(TUNING)-$*.toml
	$(BIN)/gyrotrack tracks train $(TUNING) --from $(TUNING)-start/$* --preset $(TUNING)-$*.toml -o $(TUNING)-$* --overwrite
	$(BIN)/gyrotrack tracks reference $(TUNING)-reference --model $(TUNING)-$* -o $(TRACKERS)/$* --overwrite

# `thorough` then gains a general pass, for tracks that do not come from the beam.
general-thorough: tuned-thorough
	$(SIMULATE) -o $(TUNING)-cosmics --seed 311 --events 24 --pileup 10 --hard-particles decays,cosmics
	sed 's/^\[training\]$$/&\nkeep_rounds = true/' $(TUNING)-thorough.toml \
		| cat - benchmarks/thorough_general.toml > $(TUNING)-general.toml
	$(BIN)/gyrotrack tracks train $(TUNING)/b $(TUNING)-cosmics --from $(TUNING)-thorough \
		--preset $(TUNING)-general.toml -o $(TUNING)-general --overwrite
	$(BIN)/gyrotrack tracks reference $(TUNING)-reference --model $(TUNING)-general -o $(TRACKERS)/thorough --overwrite

# Last, each learns its fit again for the tracks that it now finds, with its probabilities and the guard's reference.
# The search stays as it is. `thorough` takes the events of its general pass, which have cosmic rays.
FIT_EVENTS = $(TUNING)
fit-thorough: FIT_EVENTS = $(TUNING)/b $(TUNING)-cosmics

fit-%: $(TUNING)/.done
	$(BIN)/gyrotrack tracks train-fit $(FIT_EVENTS) --model $* -o $(TUNING)-fit-$* --overwrite
	$(BIN)/gyrotrack tracks reference $(TUNING)-reference --model $(TUNING)-fit-$* -o $(TRACKERS)/$* --overwrite

# `odd` needs the Open Data Detector's table of modules, in ACTS's layout: make tracker-odd MODULES=detectors.csv
ODD = $(SIMULATE) --geometry $(MODULES) --setup odd --field 3

$(EVENTS)-odd/.done: | $(VENV)/.dev
	$(ODD) -o $(@D)/a --seed 201 --events 20 --dead-modules 0.005
	$(ODD) -o $(@D)/b --seed 202 --events 24 --pileup 60 --dead-modules 0.01 --material 1.2
	$(ODD) -o $(@D)/c --seed 203 --events 60 --pileup 10 --material 1.2
	$(ODD) -o $(@D)/d --seed 204 --events 200 --pileup 0
	$(ODD) -o $(@D)/e --seed 205 --events 110 --pileup 8
	touch $@

tracker-odd: $(EVENTS)-odd/.done
	$(BIN)/gyrotrack tracks train $(EVENTS)-odd --preset odd -o $(TRACKERS)/odd --overwrite

# The clusterer `tracks`, from nothing.
CLOUDS ?= .benchmarks/clouds

clusterer-tracks: | $(VENV)/.dev
	$(SIMULATE) -o $(CLOUDS)/a --seed 301 --events 3 --dead-modules 0.01
	$(SIMULATE) -o $(CLOUDS)/b --seed 302 --events 2 --beam-length 5.5 --inefficiency 0.02
	$(SIMULATE) -o $(CLOUDS)/c --seed 303 --events 3 --pileup 60 --dead-modules 0.02
	$(SIMULATE) -o $(CLOUDS)/d --seed 304 --events 14 --pileup 20 --dead-modules 0.01
	$(SIMULATE) -o $(CLOUDS)/e --seed 305 --events 70 --pileup 2 --dead-modules 0.01
	$(BIN)/gyrotrack clusters train $(CLOUDS) --preset tracks -o src/gyrotrack/presets/clusters/tracks --overwrite
