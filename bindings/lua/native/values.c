/* Conversions between Lua values and asyncpool_value. */

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "native.h"

#if LUA_VERSION_NUM >= 503
#define MIN_EXACT LUA_MININTEGER
#define MAX_EXACT LUA_MAXINTEGER
#define push_exact(L, integer) lua_pushinteger(L, (lua_Integer)(integer))
#else
#define MAX_EXACT ((INT64_C(1) << 53) - 1)
#define MIN_EXACT (-MAX_EXACT)
#define push_exact(L, integer) lua_pushnumber(L, (lua_Number)(integer))
#endif

#define TWO_TO_THE_63 9223372036854775808.0

void asyncpool_lua_push_signed(lua_State *L, int64_t integer) {
    if (integer >= MIN_EXACT && integer <= MAX_EXACT) {
        push_exact(L, integer);
    } else {
        char digits[24];
        snprintf(digits, sizeof digits, "%" PRId64, integer);
        lua_pushstring(L, digits);
    }
}

void asyncpool_lua_push_unsigned(lua_State *L, uint64_t integer) {
    if (integer <= (uint64_t)MAX_EXACT) {
        push_exact(L, integer);
    } else {
        char digits[24];
        snprintf(digits, sizeof digits, "%" PRIu64, integer);
        lua_pushstring(L, digits);
    }
}

void asyncpool_lua_push_value(lua_State *L, const asyncpool_value *value, int null) {
    switch (value->kind) {
    case ASYNCPOOL_TYPE_NULL:
        lua_pushvalue(L, null);
        break;
    case ASYNCPOOL_TYPE_INT:
        asyncpool_lua_push_signed(L, value->integer);
        break;
    case ASYNCPOOL_TYPE_UINT:
        asyncpool_lua_push_unsigned(L, (uint64_t)value->integer);
        break;
    case ASYNCPOOL_TYPE_DOUBLE:
    case ASYNCPOOL_TYPE_FLOAT:
        lua_pushnumber(L, value->real);
        break;
    default:
        lua_pushlstring(L, value->data, value->length);
    }
}

/* Integral numbers are sent as integers on every Lua version, because MySQL re-prepares a statement
 * whenever a parameter changes between integer and double. */
static void convert_number(lua_State *L, asyncpool_value *value) {
    double real;
#if LUA_VERSION_NUM >= 503
    if (lua_isinteger(L, -1)) {
        value->kind = ASYNCPOOL_TYPE_INT;
        value->integer = lua_tointeger(L, -1);
        return;
    }
#endif
    real = lua_tonumber(L, -1);
    if (real >= -TWO_TO_THE_63 && real < TWO_TO_THE_63 && (double)(int64_t)real == real &&
        !(real == 0 && signbit(real))) {
        value->kind = ASYNCPOOL_TYPE_INT;
        value->integer = (int64_t)real;
    } else {
        value->kind = ASYNCPOOL_TYPE_DOUBLE;
        value->real = real;
    }
}

static void convert_typed(lua_State *L, asyncpool_value *value) {
    lua_getfield(L, -1, "kind");
    lua_getfield(L, -2, "value");
    value->kind = (asyncpool_type)lua_tointeger(L, -2);
    if (value->kind == ASYNCPOOL_TYPE_DOUBLE) {
        value->real = lua_tonumber(L, -1);
    } else if (value->kind == ASYNCPOOL_TYPE_LIST && lua_type(L, -1) == LUA_TUSERDATA) {
        value->data = lua_touserdata(L, -1);
        value->length = lua_rawlen(L, -1) / sizeof *value;
    } else if (lua_type(L, -1) != LUA_TSTRING) {
        value->kind = -1; /* invalid, so the library rejects it */
    } else if (value->kind == ASYNCPOOL_TYPE_INT || value->kind == ASYNCPOOL_TYPE_UINT) {
        /* strtoull() negates modulo 2^64, which is correct for both kinds. */
        value->integer = (int64_t)strtoull(lua_tostring(L, -1), NULL, 10);
    } else {
        value->data = lua_tolstring(L, -1, &value->length);
    }
    lua_pop(L, 2);
}

asyncpool_value asyncpool_lua_to_value(lua_State *L, int null) {
    asyncpool_value value = ASYNCPOOL_NULL;
    switch (lua_type(L, -1)) {
    case LUA_TNIL:
        break;
    case LUA_TNUMBER:
        convert_number(L, &value);
        break;
    case LUA_TSTRING:
        value.kind = ASYNCPOOL_TYPE_TEXT;
        value.data = lua_tolstring(L, -1, &value.length);
        break;
    case LUA_TBOOLEAN:
        value.kind = ASYNCPOOL_TYPE_INT;
        value.integer = lua_toboolean(L, -1);
        break;
    default:
        if (!lua_rawequal(L, -1, null)) {
            convert_typed(L, &value);
        }
    }
    return value;
}
