# Windows, cross-compiled with MinGW, and the other platforms. None of this is part of `make test`.
#
# make dist-windows      the zip file
# make test-windows      programs built against that file, under Wine; ONLY=name selects one program
# make check-platforms   type-checks the crate for MSVC, macOS and ARM

WINDOWS_TARGET := x86_64-pc-windows-gnu
CROSS_DIR := $(BUILD_DIR)/cross
CROSS_CARGO := CARGO=$(CARGO) CARGO_TARGET_DIR=$(CROSS_DIR) scripts/cross-cargo.sh
WINDOWS_DIST_TREE := $(BUILD_DIR)/dist/asyncpool-$(VERSION)-x86_64-windows
CHECKED_TARGETS := x86_64-pc-windows-msvc aarch64-apple-darwin aarch64-unknown-linux-gnu

.PHONY: dist-windows test-windows check-platforms check-windows

dist-windows:
	@scripts/install-packages.sh gcc-mingw-w64-x86-64-posix llvm python3 zip
	$(CROSS_CARGO) $(WINDOWS_TARGET) build --release
	scripts/dist-windows.sh $(CROSS_DIR)/$(WINDOWS_TARGET)/release $(VERSION) $(WINDOWS_DIST_TREE) $(CARGO)

test-windows: dist-windows
	@scripts/install-packages.sh $(SERVER_PACKAGES) clang cmake g++-mingw-w64-x86-64-posix lld ninja-build unzip wine wine64
	$(WITH_SERVER) --mysqld --innodb-flush-log-at-trx-commit=0 --mysqld --sync-binlog=0 \
		tests/windows/run.sh $(WINDOWS_DIST_TREE).zip $(BUILD_DIR)/windows $(ONLY)

check-platforms:
	for target in $(CHECKED_TARGETS); do $(CROSS_CARGO) $$target check --release || exit; done

check-windows:
	@$(MAKE) check-platforms CHECKED_TARGETS=x86_64-pc-windows-msvc
