/* Opening, monitoring and closing a pool, and the module's entry point. */

#include <string.h>

#include "native.h"

static int get_version(lua_State *L) {
    lua_pushstring(L, pool_version());
    return 1;
}

static int read_clock(lua_State *L) {
    lua_pushnumber(L, (lua_Number)pool_clock_us() / 1e6);
    return 1;
}

static int get_last_error(lua_State *L) {
    uint32_t mysql_errno = pool_last_errno();
    lua_pushstring(L, pool_last_error());
    return 1 + return_integer(L, mysql_errno);
}

/* LuaJIT's boxed integers can be read only through its FFI. */
static int is_integer(lua_State *L) {
    lua_pushboolean(L, 0);
    return 1;
}

static int new_userdata(lua_State *L) {
    lua_newuserdata(L, 0);
    return 1;
}

static int options_new(lua_State *L) {
    return return_handle(L, pool_options_new());
}

static int options_parse(lua_State *L) {
    return return_integer(L, pool_options_parse(lua_touserdata(L, 1), luaL_checkstring(L, 2)));
}

static int options_set(lua_State *L) {
    const char *name = luaL_checkstring(L, 2), *value = luaL_checkstring(L, 3);
    return return_integer(L, pool_options_set(lua_touserdata(L, 1), name, value));
}

static int options_free(lua_State *L) {
    pool_options_free(lua_touserdata(L, 1));
    return 0;
}

static int open_pool(lua_State *L) {
    asyncpool *pool;
    lua_pushinteger(L, pool_open(lua_touserdata(L, 1), &pool));
    return 1 + return_handle(L, pool);
}

static int advance_close(lua_State *L) {
    return return_integer(L, pool_advance_close(lua_touserdata(L, 1)));
}

static int shut_down(lua_State *L) {
    return return_integer(L, pool_shutdown(lua_touserdata(L, 1), (uint32_t)check_unsigned(L, 2)));
}

static int close_pool(lua_State *L) {
    pool_close(lua_touserdata(L, 1), 0);
    return 0;
}

static int wait_for_work(lua_State *L) {
    return return_integer(L, pool_wait(lua_touserdata(L, 1), (uint32_t)check_unsigned(L, 2)));
}

static int get_fd(lua_State *L) {
    return return_integer(L, pool_fd(lua_touserdata(L, 1)));
}

static int set_password(lua_State *L) {
    return return_integer(L, pool_set_password(lua_touserdata(L, 1), luaL_checkstring(L, 2)));
}

static int escape(lua_State *L) {
    size_t length, output_length = 0;
    const char *input = luaL_checklstring(L, 2, &length);
    size_t capacity = 2 * length + 1;
    char *output = lua_newuserdata(L, capacity);
    lua_pushinteger(
        L, pool_escape(lua_touserdata(L, 1), input, length, output, capacity, &output_length));
    lua_pushlstring(L, output, output_length);
    return 2;
}

static int get_state(lua_State *L) {
    return return_integer(L, pool_state(lua_touserdata(L, 1)));
}

static int next_log(lua_State *L) {
    asyncpool_log_entry entry;
    if (!pool_next_log(lua_touserdata(L, 1), &entry)) {
        return 0;
    }
    lua_pushinteger(L, entry.level);
    lua_pushinteger(L, entry.event);
    lua_pushinteger(L, entry.status);
    asyncpool_lua_push_unsigned(L, entry.mysql_errno);
    lua_pushstring(L, entry.message);
    return 5;
}

static int get_queue_depth(lua_State *L) {
    return return_integer(L, (int64_t)pool_queue_depth(lua_touserdata(L, 1)));
}

/* Returns the members as a list; asyncpool/header.lua has their names. */
static int get_stats(lua_State *L) {
    asyncpool_stats stats = {0};
    uint64_t members[sizeof stats / sizeof(uint64_t)];
    lua_pushinteger(L, pool_stats(lua_touserdata(L, 1), &stats, sizeof stats));
    memcpy(members, &stats, sizeof members);
    lua_newtable(L);
    for (size_t index = 0; index < sizeof members / sizeof *members; index++) {
        asyncpool_lua_push_unsigned(L, members[index]);
        lua_rawseti(L, -2, (int)index + 1);
    }
    return 2;
}

static void set_count(lua_State *L, const char *name, uint64_t count) {
    asyncpool_lua_push_unsigned(L, count);
    lua_setfield(L, -2, name);
}

static int get_top_statements(lua_State *L) {
    size_t limit = (size_t)check_unsigned(L, 3);
    asyncpool_statement_details *details = lua_newuserdata(L, limit * sizeof *details);
    int32_t order = (int32_t)check_unsigned(L, 2);
    size_t count = pool_top_statement_details(lua_touserdata(L, 1), order, details, limit);
    lua_newtable(L);
    for (size_t index = 0; index < count; index++) {
        const asyncpool_statement_cost *cost = &details[index].cost;
        lua_newtable(L);
        lua_pushstring(L, cost->sql);
        lua_setfield(L, -2, "sql");
        set_count(L, "count", cost->count);
        set_count(L, "errors", cost->errors);
        set_count(L, "total_us", cost->total_us);
        set_count(L, "max_us", cost->max_us);
        set_count(L, "merged", details[index].merged);
        if (details[index].unmerged_reason[0] != '\0') {
            lua_pushstring(L, details[index].unmerged_reason);
            lua_setfield(L, -2, "unmerged_reason");
        }
        lua_rawseti(L, -2, (int)index + 1);
    }
    return 1;
}

static int get_metrics(lua_State *L) {
    const asyncpool *pool = lua_touserdata(L, 1);
    size_t capacity, length = pool_metrics(pool, NULL, 0);
    char *buffer;
    /* The text can grow from one call to the next. */
    do {
        capacity = 2 * length + 1;
        buffer = lua_newuserdata(L, capacity);
        length = pool_metrics(pool, buffer, capacity);
    } while (length >= capacity);
    lua_pushlstring(L, buffer, length);
    return 1;
}

static const luaL_Reg pool_functions[] = {
    {"version", get_version},
    {"clock", read_clock},
    {"last_error", get_last_error},
    {"is_integer", is_integer},
    {"new_userdata", new_userdata},
    {"options_new", options_new},
    {"options_parse", options_parse},
    {"options_set", options_set},
    {"options_free", options_free},
    {"open", open_pool},
    {"advance_close", advance_close},
    {"shutdown", shut_down},
    {"close", close_pool},
    {"wait", wait_for_work},
    {"fd", get_fd},
    {"set_password", set_password},
    {"escape", escape},
    {"state", get_state},
    {"next_log", next_log},
    {"queue_depth", get_queue_depth},
    {"stats", get_stats},
    {"top_statements", get_top_statements},
    {"metrics", get_metrics},
    {NULL, NULL},
};

static void add_functions(lua_State *L, const luaL_Reg *functions) {
    for (; functions->name; functions++) {
        lua_pushcfunction(L, functions->func);
        lua_setfield(L, -2, functions->name);
    }
}

int luaopen_asyncpool_native(lua_State *L) {
    lua_newtable(L);
    lua_pushliteral(L, "native");
    lua_setfield(L, -2, "name");
    add_functions(L, pool_functions);
    add_functions(L, asyncpool_lua_job_functions);
    add_functions(L, asyncpool_lua_result_functions);
    return 1;
}
