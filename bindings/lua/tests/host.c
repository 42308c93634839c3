/* A host that embeds Lua: `host COUNT SCRIPT [ARG...]` runs the script COUNT times, each time in a
 * new state on a new thread, with the round's number in `...`. The host is not linked against
 * the library, so each state loads and unloads it. Fails if threads or descriptors leak. */

#define _POSIX_C_SOURCE 200809L

#include <glob.h>
#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static char **script_and_arguments;

static void *run_state(void *round) {
    lua_State *L = luaL_newstate();
    int failed;

    luaL_openlibs(L);
    lua_newtable(L);
    for (int index = 0; script_and_arguments[index]; index++) {
        lua_pushstring(L, script_and_arguments[index]);
        lua_rawseti(L, -2, index);
    }
    lua_setglobal(L, "arg");
    failed = luaL_loadfile(L, script_and_arguments[0]);
    if (!failed) {
        lua_pushinteger(L, *(int *)round);
        failed = lua_pcall(L, 1, 0, 0);
    }
    if (failed) {
        fprintf(stderr, "%s\n", lua_tostring(L, -1));
    }
    lua_close(L);
    fflush(stdout); /* a leak report ends the process without flushing */
    if (failed) {
        exit(1);
    }
    return NULL;
}

static size_t count_threads_and_descriptors(void) {
    glob_t paths;
    size_t count;
    glob("/proc/self/task/*", 0, NULL, &paths);
    glob("/proc/self/fd/*", GLOB_APPEND, NULL, &paths);
    count = paths.gl_pathc;
    globfree(&paths);
    return count;
}

int main(int argc, char **argv) {
    const struct timespec delay = {0, 10000000};
    size_t initial_count = count_threads_and_descriptors();

    if (argc < 3) {
        fputs("usage: host COUNT SCRIPT [ARG...]\n", stderr);
        return 2;
    }
    script_and_arguments = argv + 2;
    for (int round = 1; round <= atoi(argv[1]); round++) {
        pthread_t thread;
        if (pthread_create(&thread, NULL, run_state, &round) || pthread_join(thread, NULL)) {
            return 1;
        }
    }
    /* A thread is still listed for a moment after it has been joined. */
    for (int attempt = 0; attempt < 1000; attempt++) {
        if (count_threads_and_descriptors() <= initial_count) {
            return 0;
        }
        nanosleep(&delay, NULL);
    }
    fputs("threads or descriptors were leaked\n", stderr);
    return 1;
}
