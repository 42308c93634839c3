# make lib          build libasyncpool into target/release
# make demo         a small game server that survives its own and its database's crash (URL=... uses your own server)
# make test         the library's tests, against temporary MariaDB servers
# make test-all     also test-extra: the bindings, the drop-in, the installs, the benchmark programs, and faults under TLS
# make test-mysql   all of those against MySQL 8.4
# make test-servers the server-dependent tests on other versions, and through proxies
# make lint         formatters and linters
# make bench        the benchmarks
# make test-windows the Windows build, under Wine; also make check-platforms
# make chaos        the long chaos run; also make test-cluster and make fuzz
# make install      see docs/install.md; also make dist
#
# One suite runs by its own name: `make test-c`, or `make test-c FLAVOR=mysql`.
# `make packages` installs the Debian packages that the suites need; `make test` does that itself.
#
# Each part of the project has a fragment in mk/, which appends to these lists:
#   TESTS, EXTRA_TESTS, LINTS, BENCHES   its targets, which are declared phony here
#   PACKAGES   the Debian packages that those targets need
# A target that needs the library depends on `lib`, and one that needs a server runs its command
# as `$(WITH_SERVER) COMMAND`. Build output goes under $(BUILD_DIR).

TESTS :=
EXTRA_TESTS :=
LINTS :=
BENCHES :=
PACKAGES :=

FLAVOR ?= mariadb
CARGO ?= cargo
BUILD_DIR := $(CURDIR)/target
LIB_DIR := $(BUILD_DIR)/release
WITH_SERVER := $(CURDIR)/scripts/with-server.sh
WARNINGS := -Wall -Wextra -Wpedantic -Werror
LINK_ASYNCPOOL := -L$(LIB_DIR) -Wl,-rpath,$(LIB_DIR) -lasyncpool
# The file that `lib` builds, for rules that should run again only when it changed.
SHARED_LIB := $(LIB_DIR)/libasyncpool.so
SONAME := libasyncpool.so.0

export ASYNCPOOL_TEST_FLAVOR := $(FLAVOR)
export CARGO_TARGET_DIR := $(BUILD_DIR)
MAKEFLAGS += --no-print-directory
.DEFAULT_GOAL := lib
.DELETE_ON_ERROR:

include $(sort $(wildcard mk/*.mk))

ALL_TESTS := $(TESTS) $(EXTRA_TESTS)

.PHONY: lib packages test test-extra test-all test-mysql lint bench clean
.PHONY: $(ALL_TESTS) $(LINTS) $(BENCHES)

lib:
	$(CARGO) build --release
	@test -L $(LIB_DIR)/$(SONAME) || ln -sf libasyncpool.so $(LIB_DIR)/$(SONAME)

$(SHARED_LIB): lib ;

packages:
	@scripts/install-packages.sh $(PACKAGES)

test: packages
	@scripts/run-targets.sh $(MAKE) $(TESTS)

test-extra: packages
	@scripts/run-targets.sh $(MAKE) $(EXTRA_TESTS)

test-all: packages
	@scripts/run-targets.sh $(MAKE) $(ALL_TESTS)

test-mysql:
	@$(MAKE) test-all FLAVOR=mysql

lint: packages
	@scripts/run-targets.sh $(MAKE) $(LINTS)

bench: packages
	@scripts/run-targets.sh $(MAKE) $(BENCHES)

clean:
	rm -rf $(BUILD_DIR)
