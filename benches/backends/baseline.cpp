// The baseline: a pool with the design of TrinityCore's, on libmariadb. One thread per connection
// takes jobs from a locked queue and makes one blocking round trip per statement. Results are
// buffered completely, and a poll checks each pending job.

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <span>
#include <thread>

#include "client.hpp"

namespace {

// A job that owns its input, in one allocation: the calls, then their parameters, then all text.
class Task {
public:
    explicit Task(const bench_job &job) : transaction_(job.transaction) {
        const std::span calls(job.calls, job.call_count);
        size_t param_count = 0, text_length = 0;
        for (const bench_call &call : calls) {
            param_count += call.param_count;
            text_length += call.statement == BENCH_TEXT_SQL ? strlen(call.sql) + 1 : 0;
            for (const asyncpool_value &param : std::span(call.params, call.param_count)) {
                text_length += param.length;
            }
        }
        const size_t text_offset = calls.size_bytes() + param_count * sizeof(asyncpool_value);
        buffer_ = std::make_unique_for_overwrite<char[]>(text_offset + text_length);

        char *next = buffer_.get(), *next_text = next + text_offset;
        calls_ = append(next, job.calls, job.call_count);
        for (bench_call &call : calls_) {
            if (call.statement == BENCH_TEXT_SQL) {
                call.sql = append(next_text, call.sql, strlen(call.sql) + 1).data();
            }
            const std::span params = append(next, call.params, call.param_count);
            call.params = params.data();
            for (asyncpool_value &param : params) {
                if (param.kind == ASYNCPOOL_TYPE_TEXT) {
                    param.data = append(next_text, param.data, param.length).data();
                }
            }
        }
    }

    // With several connections, a job can be a deadlock victim. It is then retried.
    void run(Client &client, std::vector<Rows> *results) const {
        for (;;) {
            try {
                return run_once(client, results);
            } catch (const DeadlockError &) {
                client.query("ROLLBACK");
            }
        }
    }

private:
    void run_once(Client &client, std::vector<Rows> *results) const {
        if (transaction_) {
            client.query("START TRANSACTION");
        }
        if (results) {
            results->clear();
            results->reserve(calls_.size());
        }
        for (const bench_call &call : calls_) {
            Rows rows = client.run(call);
            if (results) {
                results->push_back(std::move(rows));
            }
        }
        if (transaction_) {
            client.query("COMMIT");
        }
    }

    template <typename T> static std::span<T> append(char *&cursor, const T *items, size_t count) {
        T *copy = reinterpret_cast<T *>(cursor);
        cursor = reinterpret_cast<char *>(std::uninitialized_copy_n(items, count, copy));
        return {copy, count};
    }

    std::unique_ptr<char[]> buffer_;
    std::span<bench_call> calls_;
    bool transaction_;
};

struct Outcome {
    void *ticket = nullptr;
    std::vector<Rows> results;
    std::atomic<bool> is_ready = false;
};

struct QueueEntry {
    Task task;
    // Owned by the polling thread; null if the job has no callback.
    Outcome *outcome;
};

} // namespace

struct backend {
    explicit backend(const bench_server &target) : server(target), blocking(target) {}

    void run_worker(Client &client) {
        for (;;) {
            std::unique_lock lock(mutex);
            queue_changed.wait(lock, [&] { return is_closing || !queue.empty(); });
            if (queue.empty()) {
                return;
            }
            const QueueEntry next = std::move(queue.front());
            queue.pop_front();
            lock.unlock();

            next.task.run(client, next.outcome ? &next.outcome->results : nullptr);
            if (next.outcome) {
                next.outcome->is_ready.store(true, std::memory_order_release);
                finished_count++;
                finished_count.notify_one();
            }
        }
    }

    const bench_server server;
    Client blocking;

    std::mutex mutex;
    std::condition_variable queue_changed;
    std::deque<QueueEntry> queue;
    bool is_closing = false;
    std::vector<std::thread> workers;

    std::vector<std::unique_ptr<Outcome>> pending;
    std::atomic<uint32_t> finished_count = 0;
    uint32_t finished_count_at_last_poll = 0;
};

backend *backend_open(const bench_server *server, unsigned workers) {
    auto *pool = new backend(*server);
    for (unsigned i = 0; i < workers; i++) {
        pool->workers.emplace_back(
            [pool, client = std::make_unique<Client>(*server)] { pool->run_worker(*client); });
    }
    return pool;
}

void backend_close(backend *pool) {
    {
        const std::lock_guard lock(pool->mutex);
        pool->is_closing = true;
    }
    pool->queue_changed.notify_all();
    for (std::thread &worker : pool->workers) {
        worker.join();
    }
    delete pool;
}

void backend_submit(backend *pool, const bench_job *job, void *ticket) {
    QueueEntry entry{Task(*job), nullptr};
    if (ticket) {
        entry.outcome = pool->pending.emplace_back(std::make_unique<Outcome>()).get();
        entry.outcome->ticket = ticket;
    }
    {
        const std::lock_guard lock(pool->mutex);
        pool->queue.push_back(std::move(entry));
    }
    pool->queue_changed.notify_one();
}

void backend_poll(backend *pool) {
    pool->finished_count_at_last_poll = pool->finished_count;
    std::erase_if(pool->pending, [](const std::unique_ptr<Outcome> &outcome) {
        if (!outcome->is_ready.load(std::memory_order_acquire)) {
            return false;
        }
        bench_digest digest{};
        for (const Rows &rows : outcome->results) {
            rows.read(digest);
        }
        bench_complete(outcome->ticket, digest);
        return true;
    });
}

void backend_wait(backend *pool) {
    pool->finished_count.wait(pool->finished_count_at_last_poll);
}

bench_digest backend_query(backend *pool, const bench_call *call) {
    bench_digest digest{};
    pool->blocking.run(*call).read(digest);
    return digest;
}

bench_digest backend_stream(backend *pool, const bench_call *call) {
    return backend_query(pool, call);
}

// The baseline for a checkout is a new connection.
void backend_execute_on_connection(backend *pool, const char *sql) {
    Client(pool->server).query(sql);
}
