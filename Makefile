PYTHON ?= python3
SWEEP ?= all
VENV := .venv
PEERS := .venv-bench
LEROBOT := .venv-lerobot
GPU_TESTS := tests/accelerators tests/resident tests/buffers/test_model.py \
	tests/trajectories/test_episode_model.py \
	tests/test_examples.py::test_fast_td3_swings_pendulums_up_and_holds_them
NATIVE := CMakeLists.txt pyproject.toml $(wildcard native/*/* third_party/*/*.h third_party/*/*/*)

.PHONY: setup demo test lint docs matrix bench gpu parity lerobot sanitize soak packages

setup: $(VENV)/installed

$(VENV)/installed: $(NATIVE)
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet torch==2.13.0 --editable '.[dev]'
	touch $@

demo: setup
	$(VENV)/bin/relive train dqn CartPole-v1

test: setup
	$(VENV)/bin/python -m compileall -q src  # once, for the many processes that tests start
	$(VENV)/bin/python -m pytest -q -n 2 --dist loadgroup

lint: setup
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy --strict
	$(VENV)/bin/lint-imports

docs: setup
	$(VENV)/bin/mkdocs build

matrix:
	$(PYTHON) scripts/matrix.py $(ARGS)

# A bare interpreter, since an editable install would override the instrumented copy. Freed memory is
# kept: a worker forked while another thread gives some back inherits the allocator's lock, and hangs.
SANITIZED := build/sanitized
sanitize: setup
	$(PYTHON) -m venv --clear --without-pip $(SANITIZED)
	$(VENV)/bin/python -m pip install --quiet --no-deps --target $(SANITIZED)/package . \
		--config-settings=install.strip=false \
		--config-settings=cmake.define.CMAKE_C_FLAGS='-g -fsanitize=address' \
		--config-settings=cmake.define.CMAKE_CXX_FLAGS='-g -fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS'
	PYTHONPATH=$(abspath $(SANITIZED)/package):$(abspath $(wildcard $(VENV)/lib/*/site-packages)) \
	LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:allocator_release_to_os_interval_ms=-1 \
	$(SANITIZED)/bin/python -m pytest -q --capture=sys --timeout=900 \
		$(or $(ARGS),tests/buffers tests/datasets tests/fields tests/frames tests/native tests/processes tests/rollouts tests/trajectories)

packages:
	$(PYTHON) scripts/check_packages.py $(ARGS)

soak: setup
	$(VENV)/bin/python -m benchmarks.soak
	RELIVE_KILLS=500 RELIVE_MODEL_RUNS=400 $(VENV)/bin/python -m pytest -q -n 2 --timeout=0 \
		tests/rollouts/test_queue_kills.py tests/rollouts/test_queue_model.py
	RELIVE_SWEEP=$(SWEEP) $(VENV)/bin/python -m pytest -q -n 2 --maxschedchunk=1 --timeout=0 \
		$$(grep -rl --include='test_*.py' 'from interrupting import' tests)

# TorchRL's compiled samplers need their own version of torch, so the peers get their own environment.
$(PEERS)/installed: benchmarks/requirements.txt $(NATIVE)
	test -x $(PEERS)/bin/python || $(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --requirement $< --editable .
	touch $@

bench: $(PEERS)/installed
	$(PEERS)/bin/python -m benchmarks $(ARGS)

# The peers' torch is a CUDA build. Both halves run, so that one failure hides no figure.
gpu: $(PEERS)/installed
	$(PEERS)/bin/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no GPU")'
	$(PEERS)/bin/python -m pytest -q --timeout=1200 $(GPU_TESTS); tests=$$?; \
	$(PEERS)/bin/python -m benchmarks resident accelerators $(ARGS) && exit $$tests

parity: $(PEERS)/installed
	$(PEERS)/bin/python -m benchmarks.parity
	RELIVE_PARITY=1 $(PEERS)/bin/python -m pytest -q tests/torchrl_interop

# LeRobot has its own pins, and needs Python 3.12 and the system's FFmpeg.
$(LEROBOT)/installed: benchmarks/lerobot-requirements.txt $(NATIVE)
	test -x $(LEROBOT)/bin/python || $(PYTHON) -m venv $(LEROBOT)
	$(LEROBOT)/bin/python -m pip install --quiet --requirement $< --editable '.[robots]'
	touch $@

lerobot: $(LEROBOT)/installed
	$(LEROBOT)/bin/python -m pytest -q tests/lerobot_interop tests/test_examples.py -k 'lerobot or pusht'
	$(LEROBOT)/bin/python -m benchmarks lerobot $(ARGS)
