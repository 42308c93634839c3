#include "AsyncPoolTaskThread.h"

namespace AsyncPool {

TaskThread::~TaskThread() {
    std::unique_lock lock(_mutex);
    _stopping = true;
    _changed.notify_all();
    lock.unlock();
    if (_thread.joinable())
        _thread.join();
}

void TaskThread::Post(Task task) {
    std::lock_guard const lock(_mutex);
    if (!_thread.joinable())
        _thread = std::thread(&TaskThread::RunTasks, this);
    _tasks.push(std::move(task));
    _changed.notify_all();
}

void TaskThread::WaitUntilIdle() {
    std::unique_lock lock(_mutex);
    _changed.wait(lock, [this] { return _tasks.empty(); });
}

void TaskThread::RunTasks() {
    std::unique_lock lock(_mutex);
    for (;;) {
        _changed.wait(lock, [this] { return _stopping || !_tasks.empty(); });
        if (_tasks.empty())
            return;
        {
            // The task is also destroyed without the lock: a capture's destructor may call Post().
            Task task = std::move(_tasks.front());
            lock.unlock();
            task();
        }
        lock.lock();
        _tasks.pop();
        _changed.notify_all();
    }
}

} // namespace AsyncPool
