// delay_proxy PORT: forwards a new loopback port to PORT on loopback, and adds 1 ms to each round
// trip. It prints the new port, and exits at the end of its standard input.
//
// It shares the CPUs with the measured processes, so it does minimal work: requests are forwarded
// immediately, and the whole delay is applied to the replies.

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <deque>
#include <string>
#include <thread>

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

namespace {

constexpr auto delay = 1ms;
// A busy socket is read only this often, like a network card that coalesces interrupts.
constexpr auto read_interval = 100us;
constexpr size_t buffer_size = 1 << 18;

sockaddr_in make_loopback_address(uint16_t port) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_port = htons(port);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    return address;
}

// A blocking send returns a short count only if the connection is lost.
bool send_all(int socket, std::string_view bytes) {
    return send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL) == std::ssize(bytes);
}

void forward_requests(int client, int server) {
    char buffer[buffer_size];
    ssize_t length;
    while ((length = read(client, buffer, sizeof buffer)) > 0 &&
           send_all(server, {buffer, static_cast<size_t>(length)})) {
    }
    shutdown(server, SHUT_WR);
}

// Waits until `socket` is readable or, if there is a deadline, until then.
bool wait_readable(int socket, const Clock::time_point *deadline) {
    pollfd watched{socket, POLLIN, 0};
    timespec timeout{};
    if (deadline) {
        timeout.tv_nsec = std::max<long>(0, (*deadline - Clock::now()) / 1ns);
    }
    return ppoll(&watched, 1, deadline ? &timeout : nullptr, nullptr) > 0;
}

void delay_replies(int server, int client) {
    struct DelayedChunk {
        Clock::time_point send_time;
        std::string bytes;
    };
    std::deque<DelayedChunk> chunks;
    char buffer[buffer_size];
    for (bool is_open = true; is_open || !chunks.empty();) {
        // A negative descriptor is ignored, which leaves only the timeout.
        if (wait_readable(is_open ? server : -1,
                          chunks.empty() ? nullptr : &chunks.front().send_time)) {
            const auto now = Clock::now();
            const ssize_t length = read(server, buffer, sizeof buffer);
            is_open = length > 0;
            if (is_open) {
                chunks.push_back({now + delay, {buffer, static_cast<size_t>(length)}});
                std::this_thread::sleep_until(
                    std::min(now + read_interval, chunks.front().send_time));
            }
        }
        for (; !chunks.empty() && chunks.front().send_time <= Clock::now(); chunks.pop_front()) {
            if (!send_all(client, chunks.front().bytes)) {
                return;
            }
        }
    }
}

void serve_connection(int client, sockaddr_in target) {
    const int server = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(server, reinterpret_cast<sockaddr *>(&target), sizeof target) == 0) {
        const int on = 1;
        setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        const std::jthread requests(forward_requests, client, server);
        delay_replies(server, client);
        shutdown(client, SHUT_RDWR);
    }
    close(server);
    close(client);
}

} // namespace

int main(int argc, char **argv) {
    const int port = argc == 2 ? std::atoi(argv[1]) : 0;
    if (port < 1 || port > UINT16_MAX) {
        std::fputs("usage: delay_proxy PORT\n", stderr);
        return 2;
    }
    // By default a timer may fire 50 microseconds late.
    prctl(PR_SET_TIMERSLACK, 1);

    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    sockaddr_in address = make_loopback_address(0);
    socklen_t size = sizeof address;
    auto *generic = reinterpret_cast<sockaddr *>(&address);
    if (bind(listener, generic, size) != 0 || listen(listener, SOMAXCONN) != 0 ||
        getsockname(listener, generic, &size) != 0) {
        std::perror("delay_proxy");
        return 1;
    }
    std::printf("%d\n", ntohs(address.sin_port));
    std::fflush(stdout);

    std::thread([=] {
        for (int client; (client = accept(listener, nullptr, nullptr)) >= 0;) {
            std::thread(serve_connection, client,
                        make_loopback_address(static_cast<uint16_t>(port)))
                .detach();
        }
    }).detach();
    while (std::getchar() != EOF) {
    }
}
