# The Python package, and the linters for all Python in the project. Tools go in a virtual
# environment under $(BUILD_DIR); tests and benchmarks run on the installed wheel.
#
# make wheel             build a wheel for this machine's glibc into $(PYTHON_DIST)
# make wheel-manylinux   build one for glibc 2.17 and later into $(MANYLINUX_DIR)/dist
# make test-manylinux    install that wheel and run a query
# make test-sqlalchemy   SQLAlchemy's dialect suite, on the sync and the async dialect

PYTHON ?= python3
PYTHON_DIR := $(BUILD_DIR)/python
PYTHON_DIST := $(PYTHON_DIR)/dist
PYTHON_BIN := $(PYTHON_DIR)/venv/bin
PYTHON_PIP := $(PYTHON_BIN)/pip --quiet --disable-pip-version-check
PYTHON_FILES = $(wildcard $(shell git ls-files --cached --others --exclude-standard '*.py'))
PYTHON_TEST_FILES := tests/% bindings/python/tests/% bindings/python/sqlalchemy_suite/%
PYTEST := $(PYTHON_BIN)/pytest -q -o cache_dir=$(PYTHON_DIR)/pytest $(PYTEST_FLAGS)
MANYLINUX_DIR := $(PYTHON_DIR)/manylinux

PACKAGES += clang-format git libmariadb-dev pkg-config python3-dev python3-venv
EXTRA_TESTS += test-python
EXTRA_TESTS += test-python-install
LINTS += lint-python
BENCHES += bench-python

.PHONY: wheel wheel-manylinux python-tools python-package test-manylinux test-sqlalchemy

python-tools: $(PYTHON_DIR)/tools.stamp

$(PYTHON_DIR)/tools.stamp: bindings/python/requirements-dev.txt
	$(PYTHON) -m venv $(PYTHON_DIR)/venv
	$(PYTHON_PIP) install -r $<
	touch $@

$(PYTHON_DIR)/peers.stamp: bindings/python/bench/requirements.txt $(PYTHON_DIR)/tools.stamp
	$(PYTHON_PIP) install -r $<
	touch $@

wheel: lib python-tools
	rm -rf $(PYTHON_DIST)
	ASYNCPOOL_LIBRARY=$(SHARED_LIB) $(PYTHON_BIN)/hatchling build -t wheel -d $(PYTHON_DIST)

wheel-manylinux: lib python-tools
	bindings/python/build-manylinux.sh $(LIB_DIR)/libasyncpool.a $(PYTHON_BIN) $(MANYLINUX_DIR)

test-manylinux: wheel-manylinux
	$(WITH_SERVER) bindings/python/tests/install.sh $(PYTHON) $(MANYLINUX_DIR)/dist/*.whl

python-package: wheel
	$(PYTHON_PIP) install --force-reinstall --no-deps $(PYTHON_DIST)/*.whl

test-python: python-package
	$(PYTHON) bindings/cdef.py --check cffi bindings/python/asyncpool/_header.py
	$(WITH_SERVER) $(PYTEST) bindings/python/tests

# The suite creates thousands of tables, so the server does not flush at commit.
test-sqlalchemy: python-package
	for is_async in 0 1; do \
		DIALECT_IS_ASYNC=$$is_async $(WITH_SERVER) --mysqld --innodb-flush-log-at-trx-commit=0 \
			--mysqld --skip-log-bin $(PYTEST) bindings/python/sqlalchemy_suite || exit; \
	done

# The build from git gets a separate target directory, or it would replace $(SHARED_LIB), and is
# not optimized, since it is repeated at each run.
test-python-install: wheel
	CARGO_TARGET_DIR=$(PYTHON_DIR)/cargo CARGO_PROFILE_RELEASE_OPT_LEVEL=0 \
		$(WITH_SERVER) bindings/python/tests/install.sh \
		$(PYTHON) $(PYTHON_DIST)/*.whl git+file://$(CURDIR)

lint-python: python-tools
	$(PYTHON_BIN)/ruff check --no-cache $(PYTHON_FILES)
	$(PYTHON_BIN)/ruff format --no-cache --check $(PYTHON_FILES)
	$(PYTHON_BIN)/mypy --cache-dir $(PYTHON_DIR)/mypy \
		$(filter-out $(PYTHON_TEST_FILES),$(PYTHON_FILES))
	shellcheck bindings/python/build-manylinux.sh bindings/python/tests/install.sh
	clang-format --dry-run -Werror --style=file:benches/.clang-format bindings/python/bench/*.cpp

$(BENCH_DIR)/export_jobs: bindings/python/bench/export_jobs.cpp $(BENCH_DIR)/objects/backends/baseline.o \
		$(filter-out %/main.o,$(BENCH_OBJECTS))
	$(CXX) -std=c++20 $(filter-out -MMD,$(BENCH_FLAGS)) \
		-isystem $$(mariadb_config --variable=pkgincludedir) $^ $$(mariadb_config --libs) -o $@

# Each scenario has its own process, since threads inherit their affinity.
bench-python: python-package $(PYTHON_DIR)/peers.stamp $(BENCH_DIR)/c $(BENCH_DIR)/export_jobs
	PYTHONPATH=benches BENCH_PROGRAMS=$(BENCH_DIR) $(WITH_SERVER) sh -ec ' \
		for scenario in one-core loopback; do \
			$(PYTHON_BIN)/python -B bindings/python/bench/measure.py $(BENCH_RESULTS) $$scenario; \
		done'
