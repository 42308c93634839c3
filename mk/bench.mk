# The benchmarks; docs/performance.md describes them.
#
# make bench-mariadb bench-mysql   every scenario on that server, about 4 minutes each
# make bench-report                each ratio against its target
# make bench-docs                  writes the tables and the chart of docs/performance.md
#
# BENCH_ARGS selects a slice (see benches/compare.py --help), and BENCH_RESULTS another directory:
#   make bench-mariadb bench-report BENCH_ARGS='--scenario one-core --workload save login'

PACKAGES += clang-format libmariadb-dev python3
BENCHES += bench-mariadb bench-mysql
EXTRA_TESTS += test-bench
LINTS += lint-bench
# The report runs after the benchmarks that other fragments add to BENCHES.
bench: BENCHES += bench-report

BENCH_DIR := $(BUILD_DIR)/bench
BENCH_RESULTS := $(BENCH_DIR)/results
BENCH_PROXY := $(BENCH_DIR)/delay_proxy
BENCH_PROGRAMS := $(addprefix $(BENCH_DIR)/,baseline c cpp)
BENCH_OBJECTS := $(patsubst %,$(BENCH_DIR)/objects/%.o,client jobs main run schema stored_data workloads)
BENCH_FLAGS = -O2 -g -pthread $(WARNINGS) -MMD -Iinclude -Ibenches
BENCH_RUN := python3 -B benches/compare.py --programs $(BENCH_DIR)
BENCH_SMOKE_DIR := $(BENCH_DIR)/smoke
BENCH_SMOKE := $(BENCH_RUN) --smoke --results $(BENCH_SMOKE_DIR)

.PHONY: bench-programs bench-report bench-docs

$(BENCH_DIR)/objects/%.o: benches/%.cpp
	@mkdir -p $(@D)
	$(CXX) -std=c++20 $(BENCH_FLAGS) -isystem $$(mariadb_config --variable=pkgincludedir) -c $< -o $@

$(BENCH_DIR)/objects/%.o: benches/%.c
	@mkdir -p $(@D)
	$(CC) -std=c99 $(BENCH_FLAGS) -c $< -o $@

# With --enable-new-dtags, LD_LIBRARY_PATH takes precedence over the library of this checkout.
$(BENCH_PROGRAMS): $(BENCH_DIR)/%: $(BENCH_DIR)/objects/backends/%.o $(BENCH_OBJECTS) | lib
	$(CXX) -pthread $^ -Wl,--as-needed,--enable-new-dtags $(LINK_ASYNCPOOL) $$(mariadb_config --libs) -o $@

$(BENCH_PROXY): $(BENCH_DIR)/objects/delay_proxy.o
	$(CXX) -pthread $^ -o $@

-include $(wildcard $(BENCH_DIR)/objects/*.d $(BENCH_DIR)/objects/backends/*.d)

bench-programs: $(BENCH_PROGRAMS) $(BENCH_PROXY)

bench-mariadb bench-mysql: bench-%: bench-programs
	$(WITH_SERVER) --flavor $* $(BENCH_RUN) --results $(BENCH_RESULTS) $(BENCH_ARGS)

bench-report:
	python3 -B benches/report.py $(BENCH_RESULTS)

bench-docs:
	python3 -B benches/docs.py $(BENCH_RESULTS) docs/performance.md

# Checks the data of each workload once, without measuring. The server does not flush at commit.
test-bench: bench-programs
	rm -rf $(BENCH_SMOKE_DIR)
	$(WITH_SERVER) --mysqld --innodb-flush-log-at-trx-commit=0 --mysqld --skip-log-bin $(BENCH_SMOKE)
	python3 -B benches/report.py $(BENCH_SMOKE_DIR) >/dev/null
	cp docs/performance.md $(BENCH_SMOKE_DIR)
	python3 -B benches/docs.py --allow-missing $(BENCH_SMOKE_DIR) $(BENCH_SMOKE_DIR)/performance.md

lint-bench:
	clang-format --dry-run -Werror benches/*.h benches/*.hpp benches/*.cpp benches/backends/*
