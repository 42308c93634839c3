/* A TCP proxy for the test server, on loopback and in a separate process. */
#ifndef FAULT_PROXY_H
#define FAULT_PROXY_H

#include <sys/types.h>

typedef struct fault_proxy {
    int listener;
    char port[8];
    pid_t process;
} fault_proxy;

/* Returns a socket bound to a loopback address. It refuses connections until listen() is called. A
 * `port` of "0" is replaced by the assigned port. */
int bind_loopback(const char *address, char port[8]);

fault_proxy proxy_start(void);
/* Closes every connection with a TCP reset, and continues to accept new ones. */
void proxy_reset(fault_proxy *proxy);
void proxy_stall(const fault_proxy *proxy);
void proxy_resume(const fault_proxy *proxy);
void proxy_stop(const fault_proxy *proxy);

#endif
