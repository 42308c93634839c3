// The thread that runs after-commit callbacks. The library runs no host code on its own threads,
// and game code does not poll for these callbacks.
#pragma once

#include "AsyncPoolFwd.h"

#include <condition_variable>
#include <future>
#include <mutex>
#include <queue>
#include <thread>

namespace AsyncPool {

/// Runs tasks in submission order. The thread starts with the first task.
class TaskThread {
public:
    using Task = std::packaged_task<Outcome()>;

    /// Runs the remaining tasks and joins the thread.
    ~TaskThread();

    void Post(Task task);
    void WaitUntilIdle();

private:
    void RunTasks();

    std::mutex _mutex;
    std::condition_variable _changed;
    /// A task stays at the front until it has finished.
    std::queue<Task> _tasks;
    bool _stopping = false;
    std::thread _thread;
};

} // namespace AsyncPool
