# The Lua binding, on every Lua it supports. One version: make test-lua LUAS=luajit LUA_TEST_ARGS='-p await'

LUAS := luajit lua5.1 lua5.2 lua5.3 lua5.4
BENCH_LUAS := luajit lua5.4
LUA_SOURCE := $(CURDIR)/bindings/lua
LUA_BUILD := $(BUILD_DIR)/lua
LUA_NATIVE := $(wildcard $(LUA_SOURCE)/native/*.c)
LUA_CFLAGS = -std=c99 -O2 -g $(WARNINGS) -Iinclude $$(pkg-config --cflags $*)

PACKAGES += luajit libluajit-5.1-dev $(foreach v,5.1 5.2 5.3 5.4,lua$(v) liblua$(v)-dev)
PACKAGES += lua-check lua-cjson lua-dkjson lua-socket lua-sql-mysql lua-unit luarocks pkg-config python3
EXTRA_TESTS += test-lua
EXTRA_TESTS += test-lua-install
LINTS += lint-lua
BENCHES += bench-lua

$(LUA_BUILD)/%/asyncpool/native.so: $(LUA_NATIVE) $(LUA_SOURCE)/native/native.h include/asyncpool.h | lib
	@mkdir -p $(@D)
	$(CC) $(LUA_CFLAGS) -shared -fPIC $(LUA_NATIVE) $(LINK_ASYNCPOOL) -o $@

# The sanitizer is used for its leak check, which detects every handle that the binding fails to free.
$(LUA_BUILD)/%/host: $(LUA_SOURCE)/tests/host.c
	@mkdir -p $(@D)
	$(CC) $(LUA_CFLAGS) -fsanitize=leak -pthread $< $$(pkg-config --libs $*) -o $@

test-lua: lib $(foreach lua,$(LUAS),$(LUA_BUILD)/$(lua)/asyncpool/native.so $(LUA_BUILD)/$(lua)/host)
	bindings/cdef.py --check luajit $(LUA_SOURCE)/asyncpool/declarations.lua
	LUA_TEST_ARGS='$(LUA_TEST_ARGS)' $(WITH_SERVER) $(LUA_SOURCE)/tests/run.sh $(LIB_DIR) $(LUA_BUILD) $(LUAS)

test-lua-install: lib
	$(WITH_SERVER) $(LUA_SOURCE)/tests/install.sh $(LIB_DIR)

lint-lua:
	cd $(LUA_SOURCE) && luacheck --quiet . *.rockspec
	luarocks lint $(LUA_SOURCE)/*.rockspec
	shellcheck $(LUA_SOURCE)/tests/*.sh

bench-lua: lib $(BENCH_LUAS:%=$(LUA_BUILD)/%/asyncpool/native.so)
	mkdir -p $(BENCH_RESULTS)
	for lua in $(BENCH_LUAS); do \
		LUA_PATH='$(LUA_SOURCE)/?.lua;;' LUA_CPATH="$(LUA_BUILD)/$$lua/?.so;;" $(WITH_SERVER) \
			$$lua $(LUA_SOURCE)/bench/compare.lua $(BENCH_RESULTS)/lua-$$lua-$(FLAVOR).json || exit; \
	done
