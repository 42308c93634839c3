/* The back end for Lua 5.1 to 5.4; asyncpool/ffi.lua is the equivalent for LuaJIT. See
 * asyncpool/backend.lua. Handles are light userdata. No Lua code runs while the library is on the
 * call stack. */

#ifndef ASYNCPOOL_LUA_NATIVE_H
#define ASYNCPOOL_LUA_NATIVE_H

#include <asyncpool.h>
#include <lauxlib.h>
#include <lua.h>

#if LUA_VERSION_NUM < 502
#define lua_rawlen lua_objlen
#endif

/* The number of values that a function keeps on the C stack. */
#define STACK_VALUE_COUNT 256

extern const luaL_Reg asyncpool_lua_job_functions[];
extern const luaL_Reg asyncpool_lua_result_functions[];

/* Pushes a number if Lua can represent the integer exactly, otherwise its decimal string. */
void asyncpool_lua_push_signed(lua_State *L, int64_t integer);
void asyncpool_lua_push_unsigned(lua_State *L, uint64_t integer);

/* `null` is the stack index of the value that represents SQL NULL. */
void asyncpool_lua_push_value(lua_State *L, const asyncpool_value *value, int null);

/* Converts the parameter on top of the stack. A table must keep it alive. */
asyncpool_value asyncpool_lua_to_value(lua_State *L, int null);

/* Returns `stack_values` or, if `count` values do not fit there, a userdata left on the Lua stack.
 * */
static inline asyncpool_value *reserve_values(lua_State *L, size_t count,
                                              asyncpool_value *stack_values) {
    if (count <= STACK_VALUE_COUNT) {
        return stack_values;
    }
    return (asyncpool_value *)lua_newuserdata(L, count * sizeof *stack_values);
}

/* Reads a count, a ticket or a key: all are integers below 2^53. */
static inline uint64_t check_unsigned(lua_State *L, int index) {
    return (uint64_t)luaL_checknumber(L, index);
}

static inline int return_integer(lua_State *L, int64_t integer) {
    asyncpool_lua_push_signed(L, integer);
    return 1;
}

static inline int return_handle(lua_State *L, void *handle) {
    if (handle) {
        lua_pushlightuserdata(L, handle);
    } else {
        lua_pushnil(L);
    }
    return 1;
}

#endif
