# The C++ API: its tests, its examples and the samples of docs/cpp.md.
# Some cases only: make test-cpp CPP_TEST_ARGS="'-tc=*deadlock*'"

PACKAGES += clang doctest-dev shellcheck
EXTRA_TESTS += test-cpp
LINTS += lint-cpp

CPP_DIR := $(BUILD_DIR)/cpp
CPP_HEADERS := $(wildcard include/*.h include/*.hpp include/asyncpool/*.hpp)
CPP_STANDARD := -std=c++17
CPP_FLAGS = $(CPP_STANDARD) -pthread -Iinclude $(WARNINGS)
# The suite always runs under the sanitizers; the programs cover optimized code.
CPP_SANITIZE := -fsanitize=address,undefined -fno-sanitize-recover=all
CPP_OBJECTS := $(patsubst tests/cpp/%.cpp,$(CPP_DIR)/%.o,$(wildcard tests/cpp/*.cpp))
CPP_PROGRAM_SOURCES := $(wildcard examples-c/*.cpp tests/cpp/programs/*.cpp) $(CPP_DIR)/samples.cpp
CPP_PROGRAMS := $(addprefix $(CPP_DIR)/,$(basename $(notdir $(CPP_PROGRAM_SOURCES))))

$(CPP_DIR)/cpp20.o $(CPP_DIR)/samples: private CPP_STANDARD := -std=c++20

$(CPP_DIR):
	mkdir -p $@

$(CPP_OBJECTS): $(CPP_DIR)/%.o: tests/cpp/%.cpp tests/cpp/support.hpp $(CPP_HEADERS) | $(CPP_DIR)
	$(CXX) $(CPP_FLAGS) $(CPP_SANITIZE) -g1 -DDOCTEST_CONFIG_SUPER_FAST_ASSERTS -c $< -o $@

$(CPP_DIR)/suite: $(CPP_OBJECTS) | lib
	$(CXX) $(CPP_FLAGS) $(CPP_SANITIZE) $^ $(LINK_ASYNCPOOL) -o $@

$(CPP_DIR)/samples.cpp: docs/cpp.md tests/cpp/samples.awk | $(CPP_DIR)
	awk -f tests/cpp/samples.awk $< >$@

define CPP_PROGRAM
$(CPP_DIR)/$(basename $(notdir $1)): $1 $(CPP_HEADERS) | lib $(CPP_DIR)
	$$(CXX) $$(CPP_FLAGS) -O2 $$< $$(LINK_ASYNCPOOL) -o $$@
endef
$(foreach source,$(CPP_PROGRAM_SOURCES),$(eval $(call CPP_PROGRAM,$(source))))

test-cpp: lib $(CPP_DIR)/suite $(CPP_PROGRAMS)
	$(WITH_SERVER) tests/cpp/run.sh $(CPP_DIR) $(CPP_TEST_ARGS)

# Hosts compile these headers with their own compiler, standard and warnings.
CPP_STRICT := $(CPP_FLAGS) -Wconversion -Wsign-conversion -Wold-style-cast -fsyntax-only
lint-cpp: $(CPP_DIR)/samples.cpp
	$(CXX) $(CPP_STRICT) -Wshadow -x c++ $(wildcard include/asyncpool/*.hpp)
	$(CXX) $(CPP_STRICT) -std=c++20 $<
	clang++ $(CPP_STRICT) $(filter-out $<,$(CPP_PROGRAM_SOURCES)) tests/cpp/conversions.cpp
	clang++ $(CPP_STRICT) -std=c++20 tests/cpp/cpp20.cpp
	tests/cpp/rejected.sh $(CXX) $(CPP_STRICT)
	shellcheck tests/cpp/*.sh
