# Every recipe is a plain command that also runs without make.
OUTER_PATH := $(PATH)
ifeq ($(OS),Windows_NT)
PYTHON ?= python
BIN := .venv/Scripts
else
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
endif

SLIDES := $(BIN)/sphinx-build -b revealjs -W --keep-going -n -E -q -d _build/slides book/slides _build/html/slides

.PHONY: book course slides pdf test install lab lint browser wheel bench requirements

book: install
	$(BIN)/jupyter-book build . -W --keep-going -n --all
	$(SLIDES)

# The lectures alone. They show the built book's figures, so the book comes first if there is none.
slides: $(if $(wildcard _build/html/index.html),install,book)
	$(SLIDES)

pdf: book
	$(BIN)/python book/pdf.py

# The assignments: student versions, solutions and nbgrader masters. See book/course/README.md.
course: install
	$(BIN)/python -m book.course release

test: install
	$(BIN)/python -m pytest -n auto

install: .venv/requirements.stamp .venv/attrlib.stamp

lab: install
	$(BIN)/python book/lab.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# After `make pdf`: opens the built book, and JupyterLab, in the Chromium on PATH or named by CHROMIUM.
browser: install
	$(BIN)/python -m pytest -m browser tests/book tests/course tests/slides

# Installs a wheel, then the last commit by its Git URL, and tries each on the README and a chapter of the built book.
wheel: install
	$(BIN)/python -m pytest -m install tests/test_install.py

bench: install .venv/bench.stamp
	$(BIN)/python -m benchmarks --save

# Pins the latest releases for Linux, macOS and Windows, and only as wheels. CUDA is left for PyTorch to ask for,
# so that its CPU build brings none.
CUDA := cuda-toolkit triton $(addprefix nvidia-,cublas cuda-cccl cuda-cupti cuda-nvrtc cuda-runtime cudnn-cu13 \
	cufft cufile cusolver cusparse cusparselt-cu13 nccl-cu13 nvjitlink nvshmem-cu13 nvtx)
requirements:
	uv pip compile pyproject.toml --extra dev --upgrade --universal --python-version 3.15 --only-binary :all: \
		$(addprefix --no-emit-package ,$(CUDA)) --emit-build-options --no-annotate --quiet \
		--custom-compile-command "make requirements" -o requirements.txt

# A .venv is made anew unless its Python is recent and has pip, which it loses when the system's is upgraded.
USABLE := import sys, importlib.util as u; print(sys.version_info >= (3, 15) and bool(u.find_spec('pip')))
ifneq ($(if $(realpath $(BIN)/python $(BIN)/python.exe),$(shell $(BIN)/python -c "$(USABLE)")),True)
.PHONY: .venv/pyvenv.cfg
endif

TOO_OLD := attrlib needs Python 3.15 or later, not %d.%d: install it, and name it with make PYTHON=python3.15.
.venv/pyvenv.cfg: export PATH := $(OUTER_PATH)
.venv/pyvenv.cfg:
	@$(PYTHON) -c "import sys; sys.version_info < (3, 15) and sys.exit('$(TOO_OLD)' % sys.version_info[:2])"
	$(PYTHON) -m venv --clear .venv

.venv/requirements.stamp: requirements.txt .venv/pyvenv.cfg
	$(BIN)/python -m pip install -r requirements.txt
	echo done > $@

.venv/attrlib.stamp: pyproject.toml .venv/requirements.stamp
	$(BIN)/python -m pip install --no-deps -e .
	echo done > $@

.venv/bench.stamp: .venv/attrlib.stamp
	$(BIN)/python -m pip install -c requirements.txt -e ".[bench]"
	echo done > $@
