/* Building, running and reading back jobs. */

#include "native.h"

#define MAX_PULL 256

static int prepare(lua_State *L) {
    size_t length;
    const char *sql = luaL_checklstring(L, 2, &length);
    asyncpool_statement *statement;
    lua_pushinteger(L, pool_prepare(lua_touserdata(L, 1), sql, length, &statement));
    return_handle(L, statement);
    asyncpool_lua_push_unsigned(L, statement ? pool_statement_param_count(statement) : 0);
    return 3;
}

static int statement_free(lua_State *L) {
    pool_statement_free(lua_touserdata(L, 1));
    return 0;
}

static int count_placeholders(lua_State *L) {
    size_t length;
    const char *sql = luaL_checklstring(L, 1, &length);
    return return_integer(L, pool_count_placeholders(sql, length));
}

static int hash_key(lua_State *L) {
    size_t length;
    const char *key = luaL_checklstring(L, 1, &length);
    return return_integer(L, (int64_t)pool_hash_key(key, length));
}

static int job_new(lua_State *L) {
    return return_handle(L, pool_job_new());
}

static int job_clear(lua_State *L) {
    pool_job_clear(lua_touserdata(L, 1));
    return 0;
}

static int job_free(lua_State *L) {
    pool_job_free(lua_touserdata(L, 1));
    return 0;
}

/* (items, count, null) -> an array of asyncpool_value, which is valid as long as `items` */
static int create_values(lua_State *L) {
    int count = (int)check_unsigned(L, 2);
    asyncpool_value *values = lua_newuserdata(L, (size_t)count * sizeof *values);

    luaL_checktype(L, 1, LUA_TTABLE);
    for (int index = 0; index < count; index++) {
        lua_rawgeti(L, 1, index + 1);
        values[index] = asyncpool_lua_to_value(L, 3);
        lua_pop(L, 1);
    }
    return 1;
}

/* (job, sql or statement, params, first, last, null) */
static int job_add(lua_State *L) {
    asyncpool_job *job = lua_touserdata(L, 1);
    int first = (int)luaL_checkinteger(L, 4), last = (int)luaL_checkinteger(L, 5);
    size_t count = last >= first ? (size_t)(last - first + 1) : 0, length;
    asyncpool_value stack_values[STACK_VALUE_COUNT],
        *values = reserve_values(L, count, stack_values);
    const char *sql = lua_tolstring(L, 2, &length);

    luaL_checktype(L, 3, LUA_TTABLE);
    for (int index = first; index <= last; index++) {
        lua_rawgeti(L, 3, index);
        values[index - first] = asyncpool_lua_to_value(L, 6);
        lua_pop(L, 1);
    }
    if (count == 0) {
        values = NULL;
    }
    return return_integer(L,
                          sql ? pool_job_add(job, sql, length, values, count)
                              : pool_job_add_statement(job, lua_touserdata(L, 2), values, count));
}

/* (job, flags, key, second key, timeout in milliseconds) */
static int job_configure(lua_State *L) {
    asyncpool_job *job = lua_touserdata(L, 1);
    pool_job_set_flags(job, (uint32_t)check_unsigned(L, 2));
    pool_job_set_keys(job, check_unsigned(L, 3), check_unsigned(L, 4));
    pool_job_set_timeout(job, (uint32_t)check_unsigned(L, 5));
    return 0;
}

static int job_expect_rows(lua_State *L) {
    return return_integer(L, pool_job_expect_rows(lua_touserdata(L, 1), check_unsigned(L, 2)));
}

static int job_set_label(lua_State *L) {
    size_t length;
    const char *label = luaL_checklstring(L, 2, &length);
    return return_integer(L, pool_job_set_label(lua_touserdata(L, 1), label, length));
}

static int job_set_transaction(lua_State *L) {
    return return_integer(L, pool_job_set_transaction(lua_touserdata(L, 1), lua_touserdata(L, 2)));
}

static int job_describe(lua_State *L) {
    const asyncpool_job *job = lua_touserdata(L, 1);
    size_t label_length = 0;
    const char *label = pool_job_get_label(job, &label_length);
    asyncpool_lua_push_unsigned(L, pool_job_size(job));
    asyncpool_lua_push_unsigned(L, pool_job_flags(job));
    asyncpool_lua_push_unsigned(L, pool_job_key(job, 0));
    asyncpool_lua_push_unsigned(L, pool_job_key(job, 1));
    lua_pushlstring(L, label, label_length);
    return 5;
}

/* (job, statement_index, null) -> sql, params, their kinds, expected row count */
static int job_statement(lua_State *L) {
    const asyncpool_job *job = lua_touserdata(L, 1);
    size_t statement_index = (size_t)check_unsigned(L, 2), length = 0;
    size_t count = pool_job_params(job, statement_index, NULL, 0);
    asyncpool_value stack_values[STACK_VALUE_COUNT],
        *values = reserve_values(L, count, stack_values);
    const char *sql = pool_job_sql(job, statement_index, &length);

    pool_job_params(job, statement_index, values, count);
    lua_pushlstring(L, sql, length);
    lua_newtable(L);
    lua_newtable(L);
    for (size_t index = 0; index < count; index++) {
        asyncpool_lua_push_value(L, &values[index], 3);
        lua_rawseti(L, -3, (int)index + 1);
        lua_pushinteger(L, values[index].kind);
        lua_rawseti(L, -2, (int)index + 1);
    }
    return 3 + return_integer(L, pool_job_get_expected_rows(job, statement_index));
}

/* (pool, job, ticket) -> status, id */
static int submit(lua_State *L) {
    asyncpool *pool = lua_touserdata(L, 1);
    asyncpool_job *job = lua_touserdata(L, 2);
    uint64_t ticket = check_unsigned(L, 3), id = 0;
    lua_pushinteger(L, ticket ? pool_submit_pull(pool, job, ticket, &id)
                              : pool_submit(pool, job, NULL, NULL, &id));
    asyncpool_lua_push_unsigned(L, id);
    return 2;
}

static int cancel(lua_State *L) {
    lua_pushboolean(L, pool_cancel(lua_touserdata(L, 1), check_unsigned(L, 2)));
    return 1;
}

static int withdraw_read(lua_State *L) {
    lua_pushboolean(L, pool_withdraw_read(lua_touserdata(L, 1), check_unsigned(L, 2)));
    return 1;
}

static int pull_failures(lua_State *L) {
    return return_integer(L, pool_pull_failures(lua_touserdata(L, 1), 0));
}

/* (pool, table for each completion's ticket and result, capacity) -> count */
static int pull(lua_State *L) {
    asyncpool_completion completions[MAX_PULL];
    size_t capacity = (size_t)check_unsigned(L, 3);
    int count;

    luaL_checktype(L, 2, LUA_TTABLE);
    luaL_argcheck(L, capacity <= MAX_PULL, 3, "capacity exceeds MAX_PULL");
    count = (int)pool_pull(lua_touserdata(L, 1), completions, capacity);
    for (int index = 0; index < count; index++) {
        asyncpool_lua_push_unsigned(L, completions[index].user_data);
        lua_rawseti(L, 2, 2 * index + 1);
        lua_pushlightuserdata(L, completions[index].result);
        lua_rawseti(L, 2, 2 * index + 2);
    }
    return return_integer(L, count);
}

static int run(lua_State *L) {
    asyncpool_result *result;
    lua_pushinteger(L, pool_run(lua_touserdata(L, 1), lua_touserdata(L, 2), &result));
    return 1 + return_handle(L, result);
}

static int checkout(lua_State *L) {
    asyncpool_connection *connection;
    lua_pushinteger(L, pool_checkout(lua_touserdata(L, 1), &connection));
    return 1 + return_handle(L, connection);
}

static int connection_run(lua_State *L) {
    asyncpool_result *result;
    lua_pushinteger(L, pool_connection_run(lua_touserdata(L, 1), lua_touserdata(L, 2), &result));
    return 1 + return_handle(L, result);
}

static int connection_return(lua_State *L) {
    pool_connection_return(lua_touserdata(L, 1));
    return 0;
}

static int begin_transaction(lua_State *L) {
    asyncpool_transaction *transaction;
    lua_pushinteger(L, pool_begin_transaction(lua_touserdata(L, 1), 0, &transaction));
    return 1 + return_handle(L, transaction);
}

static int transaction_restart(lua_State *L) {
    lua_pushboolean(L, pool_transaction_restart(lua_touserdata(L, 1)));
    return 1;
}

static int transaction_free(lua_State *L) {
    pool_transaction_free(lua_touserdata(L, 1));
    return 0;
}

static int open_stream(lua_State *L) {
    asyncpool_stream *stream;
    lua_pushinteger(L, pool_open_stream(lua_touserdata(L, 1), lua_touserdata(L, 2), &stream));
    return 1 + return_handle(L, stream);
}

static int stream_request(lua_State *L) {
    return return_integer(L, pool_stream_request_pull(lua_touserdata(L, 1), check_unsigned(L, 2)));
}

static int stream_fetch(lua_State *L) {
    asyncpool_result *result;
    lua_pushinteger(L, pool_stream_fetch(lua_touserdata(L, 1), &result));
    return 1 + return_handle(L, result);
}

static int stream_free(lua_State *L) {
    pool_stream_free(lua_touserdata(L, 1));
    return 0;
}

const luaL_Reg asyncpool_lua_job_functions[] = {
    {"prepare", prepare},
    {"statement_free", statement_free},
    {"count_placeholders", count_placeholders},
    {"hash_key", hash_key},
    {"job_new", job_new},
    {"job_clear", job_clear},
    {"job_free", job_free},
    {"create_values", create_values},
    {"job_add", job_add},
    {"job_configure", job_configure},
    {"job_expect_rows", job_expect_rows},
    {"job_set_label", job_set_label},
    {"job_set_transaction", job_set_transaction},
    {"job_describe", job_describe},
    {"job_statement", job_statement},
    {"submit", submit},
    {"cancel", cancel},
    {"withdraw_read", withdraw_read},
    {"pull_failures", pull_failures},
    {"pull", pull},
    {"run", run},
    {"checkout", checkout},
    {"connection_run", connection_run},
    {"connection_return", connection_return},
    {"begin_transaction", begin_transaction},
    {"transaction_restart", transaction_restart},
    {"transaction_free", transaction_free},
    {"open_stream", open_stream},
    {"stream_request", stream_request},
    {"stream_fetch", stream_fetch},
    {"stream_free", stream_free},
    {NULL, NULL},
};
