#include "fault_proxy.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

static struct sockaddr_in make_address(const char *address, const char *port) {
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)atoi(port)),
                                .sin_addr.s_addr = inet_addr(address)};
}

int bind_loopback(const char *address, char port[8]) {
    struct sockaddr_in name = make_address(address, port);
    socklen_t length = sizeof name;
    int bound = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(bound, (struct sockaddr *)&name, length) == 0);
    CHECK(getsockname(bound, (struct sockaddr *)&name, &length) == 0);
    snprintf(port, 8, "%d", ntohs(name.sin_port));
    return bound;
}

static struct pollfd configure_socket(int socket) {
    /* With a linger time of 0, close() sends a TCP reset. */
    setsockopt(socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return (struct pollfd){.fd = socket, .events = POLLIN};
}

static bool forward_bytes(int from, int to) {
    char bytes[1 << 16];
    ssize_t count = read(from, bytes, sizeof bytes);
    return count > 0 && send(to, bytes, (size_t)count, MSG_NOSIGNAL) == count;
}

/* Slots 2n and 2n + 1 are the two ends of a connection. */
static void run_proxy(int listener, struct sockaddr_in server) {
    struct pollfd slots[256] = {{.fd = listener, .events = POLLIN}, {.fd = -1}};
    for (nfds_t used = 2; poll(slots, used, -1) >= 0;) {
        for (nfds_t i = 2; i < used; i++) {
            if (!slots[i].revents || slots[i].fd < 0 || forward_bytes(slots[i].fd, slots[i ^ 1].fd))
                continue;
            close(slots[i].fd);
            close(slots[i ^ 1].fd);
            slots[i].fd = slots[i ^ 1].fd = -1;
        }
        if (slots[0].revents) {
            CHECK(used < COUNT(slots));
            slots[used++] = configure_socket(accept(listener, NULL, NULL));
            slots[used++] = configure_socket(socket(AF_INET, SOCK_STREAM, 0));
            CHECK(connect(slots[used - 1].fd, (struct sockaddr *)&server, sizeof server) == 0);
        }
    }
    FAIL("the proxy cannot poll");
}

static void spawn_proxy(fault_proxy *proxy) {
    struct sockaddr_in server = make_address("127.0.0.1", get_test_setting("PORT"));
    proxy->process = fork();
    CHECK(proxy->process >= 0);
    if (proxy->process > 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* Inherited copies of the pool's sockets would keep its connections open. */
    dup2(proxy->listener, STDIN_FILENO);
    closefrom(STDERR_FILENO + 1);
    run_proxy(STDIN_FILENO, server);
}

static void kill_proxy(const fault_proxy *proxy) {
    kill(proxy->process, SIGKILL);
    waitpid(proxy->process, NULL, 0);
}

fault_proxy proxy_start(void) {
    fault_proxy proxy = {.port = "0"};
    proxy.listener = bind_loopback("127.0.0.1", proxy.port);
    CHECK(listen(proxy.listener, 64) == 0);
    spawn_proxy(&proxy);
    return proxy;
}

void proxy_reset(fault_proxy *proxy) {
    kill_proxy(proxy);
    spawn_proxy(proxy);
}

void proxy_stall(const fault_proxy *proxy) {
    kill(proxy->process, SIGSTOP);
    waitpid(proxy->process, NULL, WUNTRACED);
}

void proxy_resume(const fault_proxy *proxy) { kill(proxy->process, SIGCONT); }

void proxy_stop(const fault_proxy *proxy) {
    kill_proxy(proxy);
    close(proxy->listener);
}
