/* A Lua host. Usage: host SCRIPT URL */
#include <lauxlib.h>
#include <lualib.h>

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    int status = luaL_loadfile(L, argv[1]);
    if (status == 0) {
        lua_pushstring(L, argv[2]);
        status = lua_pcall(L, 1, 0, 0);
    }
    if (status != 0) fprintf(stderr, "%s\n", lua_tostring(L, -1));
    lua_close(L);
    return status != 0;
}
