/* Reading results. */

#include "native.h"

/* The arguments of the two functions that create rows. */
enum { RESULT = 1, KEYS, ROW_OR_COUNT, NULL_VALUE };

static int get_status(lua_State *L) {
    return return_integer(L, result_status(lua_touserdata(L, 1)));
}

static int get_error(lua_State *L) {
    const asyncpool_result *result = lua_touserdata(L, 1);
    asyncpool_lua_push_unsigned(L, result_errno(result));
    lua_pushstring(L, result_sqlstate(result));
    lua_pushstring(L, result_error(result));
    asyncpool_lua_push_signed(L, result_failed_statement(result));
    return 4;
}

static int get_summary(lua_State *L) {
    const asyncpool_result *result = lua_touserdata(L, 1);
    asyncpool_lua_push_unsigned(L, result_affected_rows(result));
    asyncpool_lua_push_unsigned(L, result_insert_id(result));
    asyncpool_lua_push_unsigned(L, result_warning_count(result));
    asyncpool_lua_push_unsigned(L, result_set_count(result));
    return 4;
}

static int get_statement_count(lua_State *L) {
    return return_integer(L, (int64_t)result_statement_count(lua_touserdata(L, 1)));
}

static int seek_statement(lua_State *L) {
    return return_integer(
        L, result_seek_statement(lua_touserdata(L, 1), (size_t)check_unsigned(L, 2)));
}

static int next_set(lua_State *L) {
    lua_pushboolean(L, result_next_set(lua_touserdata(L, 1)));
    return 1;
}

static int clone_result(lua_State *L) {
    return return_handle(L, result_clone(lua_touserdata(L, 1)));
}

static int get_job(lua_State *L) {
    return return_handle(L, result_job(lua_touserdata(L, 1)));
}

static int free_result(lua_State *L) {
    result_free(lua_touserdata(L, 1));
    return 0;
}

static int describe_set(lua_State *L) {
    const asyncpool_result *result = lua_touserdata(L, 1);
    asyncpool_lua_push_unsigned(L, result_columns_id(result));
    asyncpool_lua_push_unsigned(L, result_row_count(result));
    return 2;
}

static int get_column_count(lua_State *L) {
    return return_integer(L, (int64_t)result_column_count(lua_touserdata(L, 1)));
}

static int describe_column(lua_State *L) {
    asyncpool_column column = {0};
    result_column(lua_touserdata(L, 1), (size_t)check_unsigned(L, 2), &column);
    lua_pushstring(L, column.name);
    lua_pushstring(L, column.table);
    lua_pushinteger(L, column.kind);
    lua_pushinteger(L, column.mysql_type);
    asyncpool_lua_push_unsigned(L, column.length);
    return 5;
}

/* Fills the table on top of the stack. */
static void fill_row(lua_State *L, const asyncpool_value *cells, int column_count) {
    for (int index = 0; index < column_count; index++) {
        lua_rawgeti(L, KEYS, index + 1);
        asyncpool_lua_push_value(L, &cells[index], NULL_VALUE);
        lua_rawset(L, -3);
    }
}

static int get_key_count(lua_State *L) {
    luaL_checktype(L, KEYS, LUA_TTABLE);
    return (int)lua_rawlen(L, KEYS);
}

static int fetch_cells(lua_State *L, asyncpool_value *cells, int capacity) {
    int count = (int)result_fetch(lua_touserdata(L, RESULT), cells, (size_t)capacity);
    return count ? count : luaL_error(L, "asyncpool: the result ended early");
}

static int fetch_row(lua_State *L) {
    int column_count = get_key_count(L);
    asyncpool_value stack_values[STACK_VALUE_COUNT],
        *cells = reserve_values(L, (size_t)column_count, stack_values);

    fetch_cells(L, cells, column_count);
    if (lua_istable(L, ROW_OR_COUNT)) {
        lua_pushvalue(L, ROW_OR_COUNT);
    } else {
        lua_createtable(L, 0, column_count);
    }
    fill_row(L, cells, column_count);
    return 1;
}

static int fetch_rows(lua_State *L) {
    int column_count = get_key_count(L), row_count = (int)check_unsigned(L, ROW_OR_COUNT),
        fetched_count = 0;
    asyncpool_value stack_values[STACK_VALUE_COUNT],
        *cells = reserve_values(L, (size_t)column_count, stack_values);

    lua_createtable(L, row_count, 0);
    while (fetched_count < row_count) {
        int count = fetch_cells(L, cells, cells == stack_values ? STACK_VALUE_COUNT : column_count);
        for (int index = 0; index < count; index++) {
            lua_createtable(L, 0, column_count);
            fill_row(L, cells + index * column_count, column_count);
            lua_rawseti(L, -2, ++fetched_count);
        }
    }
    return 1;
}

const luaL_Reg asyncpool_lua_result_functions[] = {
    {"result_status", get_status},
    {"result_error", get_error},
    {"result_summary", get_summary},
    {"result_statement_count", get_statement_count},
    {"result_seek_statement", seek_statement},
    {"result_next_set", next_set},
    {"result_clone", clone_result},
    {"result_job", get_job},
    {"result_free", free_result},
    {"result_set", describe_set},
    {"result_column_count", get_column_count},
    {"result_column", describe_column},
    {"result_row", fetch_row},
    {"result_rows", fetch_rows},
    {NULL, NULL},
};
