#pragma once

#include <algorithm>
#include <utility>
#include <vector>

/// Keeps pending callbacks in a vector, as the hosts do, so that they are moved and move-assigned.
template <typename Callback>
class AsyncCallbackProcessor {
public:
    Callback& AddCallback(Callback&& callback) {
        return _pending.emplace_back(std::move(callback));
    }
    bool Empty() const { return _pending.empty(); }

    void ProcessReadyCallbacks() {
        std::vector<Callback> callbacks = std::exchange(_pending, {});
#ifdef HOST_azerothcore
        std::erase_if(callbacks, [](Callback& callback) { return callback.InvokeIfReady(); });
#else
        std::erase_if(callbacks,
                      [](Callback& callback) { return InvokeAsyncCallbackIfReady(callback); });
#endif
        std::move(callbacks.begin(), callbacks.end(), std::back_inserter(_pending));
    }

private:
    std::vector<Callback> _pending;
};
