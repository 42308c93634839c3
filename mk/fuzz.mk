# make fuzz        each target in fuzz/ for FUZZ_SECONDS; `make fuzz-sql` runs one target
#
# An input that crashes is saved in fuzz/artifacts/. The code under test is safe Rust, so it runs
# with overflow checks and no sanitizer, which lets stable Rust build it.

FUZZ_SECONDS ?= 60
FUZZ_RUNS := $(patsubst fuzz/fuzz_targets/%.rs,fuzz-%,$(wildcard fuzz/fuzz_targets/*.rs))
FUZZ_DIR := $(BUILD_DIR)/fuzz
CARGO_FUZZ := $(FUZZ_DIR)/bin/cargo-fuzz

LINTS += lint-fuzz
.PHONY: fuzz $(FUZZ_RUNS)

fuzz: $(FUZZ_RUNS)

$(FUZZ_RUNS): fuzz-%: $(CARGO_FUZZ) fuzz/Cargo.lock
	@mkdir -p fuzz/corpus/$*
	$(CARGO_FUZZ) run --sanitizer none --debug-assertions --target-dir $(FUZZ_DIR) \
		$* fuzz/corpus/$* fuzz/seeds/$* -- -max_total_time=$(FUZZ_SECONDS) -timeout=10

$(CARGO_FUZZ):
	$(CARGO) install cargo-fuzz --version 0.13.2 --locked --root $(FUZZ_DIR)

# Starts from the library's lock file, so that the versions fuzzed are the ones shipped.
fuzz/Cargo.lock: Cargo.lock
	cp $< $@

lint-fuzz: fuzz/Cargo.lock
	$(CARGO) fmt --manifest-path fuzz/Cargo.toml --check
	RUSTFLAGS='--cfg fuzzing' $(CARGO) clippy --manifest-path fuzz/Cargo.toml -- -D warnings
