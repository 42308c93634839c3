/* The proxy of tests/c/support/fault_proxy.h as a thread. A process can have one at a time. */
#include <winsock2.h>

#include "support/fault_proxy.h"
#include "support/harness.h"

static HANDLE thread;
static SOCKET listener;
/* Slots 2n and 2n + 1 are the two ends of a connection. */
static WSAPOLLFD slots[256];
static size_t slot_count;
static _Atomic bool should_pause;

static struct sockaddr_in make_address(const char *address, const char *port) {
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)atoi(port)),
                                .sin_addr.s_addr = inet_addr(address)};
}

int bind_loopback(const char *address, char port[8]) {
    CHECK(WSAStartup(MAKEWORD(2, 2), &(WSADATA){0}) == 0);
    struct sockaddr_in name = make_address(address, port);
    int length = sizeof name;
    SOCKET bound = WSASocketW(AF_INET, SOCK_STREAM, 0, NULL, 0, WSA_FLAG_NO_HANDLE_INHERIT);
    CHECK(bind(bound, (struct sockaddr *)&name, length) == 0);
    CHECK(getsockname(bound, (struct sockaddr *)&name, &length) == 0);
    snprintf(port, 8, "%d", ntohs(name.sin_port));
    return (int)bound;
}

static void add_socket(SOCKET socket) {
    CHECK(slot_count < COUNT(slots));
    SetHandleInformation((HANDLE)socket, HANDLE_FLAG_INHERIT, 0);
    /* With a linger time of 0, closesocket() sends a TCP reset. */
    setsockopt(socket, SOL_SOCKET, SO_LINGER, (char *)&(LINGER){1, 0}, sizeof(LINGER));
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, (char *)&(int){1}, sizeof(int));
    slots[slot_count++] = (WSAPOLLFD){.fd = socket, .events = POLLRDNORM};
}

static void close_connection(size_t index) {
    index &= ~(size_t)1;
    closesocket(slots[index].fd);
    closesocket(slots[index + 1].fd);
    slot_count -= 2;
    memmove(slots + index, slots + index + 2, (slot_count - index) * sizeof *slots);
}

static DWORD WINAPI run_proxy(void *unused) {
    (void)unused;
    struct sockaddr_in server = make_address("127.0.0.1", get_test_setting("PORT"));
    while (!should_pause) {
        slots[slot_count] = (WSAPOLLFD){.fd = listener, .events = POLLRDNORM};
        CHECK(WSAPoll(slots, (ULONG)slot_count + 1, 5) >= 0);
        if (slots[slot_count].revents) {
            add_socket(accept(listener, NULL, NULL));
            add_socket(socket(AF_INET, SOCK_STREAM, 0));
            CHECK(!connect(slots[slot_count - 1].fd, (struct sockaddr *)&server, sizeof server));
        }
        for (size_t i = 0; i < slot_count; i++) {
            char bytes[1 << 16];
            if (!slots[i].revents) continue;
            int count = recv(slots[i].fd, bytes, sizeof bytes, 0);
            if (count > 0 && send(slots[i ^ 1].fd, bytes, count, 0) == count) continue;
            close_connection(i);
            break;
        }
    }
    return 0;
}

fault_proxy proxy_start(void) {
    fault_proxy proxy = {.port = "0"};
    proxy.listener = bind_loopback("127.0.0.1", proxy.port);
    listener = (SOCKET)proxy.listener;
    CHECK(listen(listener, 64) == 0);
    proxy_resume(&proxy);
    return proxy;
}

void proxy_stall(const fault_proxy *proxy) {
    (void)proxy;
    if (!thread) return;
    should_pause = true;
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
    thread = NULL;
}

void proxy_resume(const fault_proxy *proxy) {
    (void)proxy;
    should_pause = false;
    thread = CreateThread(NULL, 0, run_proxy, NULL, 0, NULL);
    CHECK(thread);
}

void proxy_reset(fault_proxy *proxy) {
    proxy_stall(proxy);
    while (slot_count > 0) close_connection(0);
    proxy_resume(proxy);
}

void proxy_stop(const fault_proxy *proxy) {
    proxy_stall(proxy);
    while (slot_count > 0) close_connection(0);
    closesocket(listener);
}
