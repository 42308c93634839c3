# Installing, the packages, and the checks that releases stay compatible. See also windows.mk.

PREFIX ?= /usr/local
LIBDIR ?= $(PREFIX)/lib
DESTDIR ?=

VERSION := $(shell sed -n 's/^version = "\(.*\)"$$/\1/p' Cargo.toml)
DIST_NAME := asyncpool-$(VERSION)-$(shell uname -m)-linux
DIST_TREE := $(BUILD_DIR)/dist/$(DIST_NAME)

PACKAGES += cmake git luajit pkg-config
EXTRA_TESTS += test-compatibility test-install

.PHONY: install dist dist-linux rock test-install-git

# Under sudo, cargo is usually not on the PATH; the existing build is then installed.
install: $(if $(shell command -v $(CARGO)),lib)
	scripts/install.sh "$(LIB_DIR)" $(VERSION) "$(PREFIX)" "$(LIBDIR)" "$(DESTDIR)"
	@if [ -z "$(DESTDIR)" ] && [ "$$(id -u)" = 0 ]; then ldconfig; fi

dist: dist-linux dist-windows rock

# With GIT_URL, a rockspec that fetches from that repository; otherwise a source rock.
rock:
	@scripts/rock.sh $(VERSION) $(BUILD_DIR)/dist $(GIT_URL)

dist-linux: lib wheel
	rm -rf $(DIST_TREE)
	RELOCATABLE=1 scripts/install.sh $(LIB_DIR) $(VERSION) $(DIST_TREE) $(DIST_TREE)/lib
	install -D -m 644 -t $(DIST_TREE)/share/asyncpool/python $(PYTHON_DIST)/*.whl
	python3 scripts/notices.py $(CARGO) >$(DIST_TREE)/share/doc/asyncpool/THIRD-PARTY-LICENSES
	tar -czf $(DIST_TREE).tar.gz --owner=0 --group=0 --sort=name -C $(dir $(DIST_TREE)) $(DIST_NAME)

test-compatibility: lib
	$(WITH_SERVER) tests/install/compatibility.sh $(LIB_DIR) $(BUILD_DIR)/compatibility

test-install: dist-linux python-tools
	$(WITH_SERVER) tests/install/run.sh $(DIST_TREE).tar.gz $(PYTHON_BIN)/python staged from_tarball

# Builds the library from scratch, so it is not part of `make test-all`.
test-install-git: python-tools
	@scripts/install-packages.sh $(SERVER_PACKAGES) cmake git luajit
	$(WITH_SERVER) tests/install/run.sh '' $(PYTHON_BIN)/python from_git
