# The Rust crate, the C API's tests, the C examples and the demo.

SERVER_PACKAGES := build-essential mariadb-server openssl
PACKAGES += $(SERVER_PACKAGES) shellcheck valgrind
TESTS += test-rust test-header test-c test-examples test-docs
LINTS += lint-rust lint-shell

.PHONY: header demo examples

test-rust:
	$(CARGO) test --quiet --workspace

# Regenerates include/asyncpool.h from src/ffi.
header:
	ASYNCPOOL_BLESS=1 $(CARGO) test --quiet --test header

test-header:
	$(CC) -std=c99 $(WARNINGS) -Wconversion -Iinclude -fsyntax-only tests/abi/standalone_header.c
	$(CXX) -std=c++11 $(WARNINGS) -Wconversion -Iinclude -fsyntax-only -x c++ tests/abi/standalone_header.c

lint-rust:
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets -- -D warnings

lint-shell:
	shellcheck .ci/run scripts/*.sh scripts/*/*.sh tests/c/*.sh tests/docs/*.sh tests/install/*.sh tests/server/*.sh tests/windows/*.sh

C_DIR := $(BUILD_DIR)/c
C_TESTS := $(patsubst tests/c/%.c,$(C_DIR)/tests/%,$(wildcard tests/c/*.c))
C_SUPPORT := $(wildcard tests/c/support/*.c)
C_EXAMPLES := $(patsubst examples-c/%.c,$(C_DIR)/examples/%,$(wildcard examples-c/*.c))
C_FLAGS := -g $(WARNINGS) -Iinclude -pthread

C_TEST_FLAGS := -std=c11 -D_GNU_SOURCE -fsanitize=address,undefined -fno-sanitize-recover=all
C_TEST_LINK := $(C_SUPPORT) $(LINK_ASYNCPOOL) -ldl
# A sanitizer works neither under Valgrind nor under a memory limit.
$(C_DIR)/tests/core: C_TEST_FLAGS := -std=c99
$(C_DIR)/tests/core: C_TEST_LINK := $(LINK_ASYNCPOOL)
$(C_DIR)/tests/limits $(C_DIR)/tests/memory_cap $(C_DIR)/tests/results: C_TEST_FLAGS := -std=c11 -D_GNU_SOURCE
$(C_DIR)/tests/reload: C_TEST_LINK := -ldl

$(C_DIR)/tests/%: tests/c/%.c $(wildcard tests/c/support/*) include/asyncpool.h | lib
	@mkdir -p $(@D)
	@$(CC) $(C_FLAGS) $(C_TEST_FLAGS) $< $(C_TEST_LINK) -o $@

$(C_DIR)/examples/%: examples-c/%.c examples-c/example.h include/asyncpool.h | lib
	@mkdir -p $(@D)
	@$(CC) $(C_FLAGS) -std=c99 -O2 $< $(LINK_ASYNCPOOL) -o $@

examples: $(C_EXAMPLES)

# These tests never crash the server, so it does not need to flush at each commit.
test-c: $(C_TESTS)
	$(WITH_SERVER) --mysqld --innodb-flush-log-at-trx-commit=0 --mysqld --sync-binlog=0 \
		tests/c/run.sh $(C_DIR)/tests $(SHARED_LIB)
	$(WITH_SERVER) --no-tls $(C_DIR)/tests/connect --server-has-no-tls

test-examples: examples
	$(WITH_SERVER) tests/c/examples.sh $(C_DIR)/examples

test-docs: lib
	$(WITH_SERVER) tests/docs/run.sh $(C_DIR)/docs $(CC) $(C_FLAGS) -std=c99 $(LINK_ASYNCPOOL)

# The URL is passed in the environment, so that neither make nor the shell expands its password.
ifeq ($(origin URL),command line)
demo: export DEMO_URL := $(value URL)
unexport URL
demo:
	@scripts/install-packages.sh build-essential
	@$(MAKE) $(C_DIR)/examples/demo
	@$(C_DIR)/examples/demo "$$DEMO_URL"
else
demo:
	@scripts/install-packages.sh $(SERVER_PACKAGES)
	@$(MAKE) $(C_DIR)/examples/demo
	@echo "Starting a temporary database server on loopback"
	@$(WITH_SERVER) scripts/crash-demo.sh $(C_DIR)/examples/demo
endif
