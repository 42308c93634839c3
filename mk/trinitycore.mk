# The TrinityCore and AzerothCore drop-in, built into a stand-in host by its own dropin.cmake.
# One test: scripts/with-server.sh target/trinitycore/HOST/programs/tests PART_OF_ITS_NAME

PACKAGES += clang-format cmake ninja-build
EXTRA_TESTS += test-trinitycore
LINTS += lint-trinitycore
BENCHES += bench-trinitycore

DROPIN_DIR := $(BUILD_DIR)/trinitycore
DROPIN_HOSTS := trinitycore azerothcore master
DROPIN_BUILDS := $(addprefix dropin-build-,$(DROPIN_HOSTS))
# A unity build, since the standard headers take far longer to compile than the drop-in.
DROPIN_CMAKE = cmake -S tests/trinitycore/host -G Ninja --log-level=WARNING \
	-DCMAKE_PROJECT_INCLUDE=$(CURDIR)/bindings/trinitycore/dropin.cmake \
	-DASYNCPOOL_TARGET_DIR=$(BUILD_DIR) -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0

.PHONY: $(DROPIN_BUILDS) dropin-bench-program

$(DROPIN_BUILDS): dropin-build-%: lib
	$(DROPIN_CMAKE) -B $(DROPIN_DIR)/$* -DHOST=$* \
		-DCMAKE_CXX_FLAGS='$(WARNINGS) -fsanitize=address,undefined -fno-sanitize-recover=all'
	cmake --build $(DROPIN_DIR)/$*

test-trinitycore: $(DROPIN_BUILDS)
	$(WITH_SERVER) sh -ec 'for host in $(DROPIN_HOSTS); do $(DROPIN_DIR)/$$host/programs/tests; done'
	scripts/install.sh $(LIB_DIR) $(VERSION) $(DROPIN_DIR)/prefix $(DROPIN_DIR)/prefix/lib
	tests/trinitycore/cmake.sh $(DROPIN_DIR)/prefix

lint-trinitycore:
	find bindings/trinitycore tests/trinitycore -name '*.cpp' -o -name '*.h' | \
		xargs clang-format --dry-run -Werror
	shellcheck tests/trinitycore/cmake.sh

dropin-bench-program: bench-programs
	$(DROPIN_CMAKE) -B $(DROPIN_DIR)/bench -DHOST=trinitycore -DBENCH=ON \
		-DCMAKE_CXX_FLAGS='$(WARNINGS) -O2'
	cmake --build $(DROPIN_DIR)/bench
	$(CXX) -pthread $(BENCH_OBJECTS) \
		$(addprefix $(DROPIN_DIR)/bench/,programs/libbench.a database/libdatabase.a libcommon.a) \
		$(LINK_ASYNCPOOL) $$(mariadb_config --libs) -o $(BENCH_DIR)/trinitycore

bench-trinitycore: dropin-bench-program
	$(WITH_SERVER) python3 tests/trinitycore/bench.py $(BENCH_DIR) $(BENCH_RESULTS)
